package agents

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/toolserver/toolserver/protocol"
)

// A prompt names its model in its first words, or in a last clause of its own.
// "How do I build a bot with OpenAI?" must not go to another provider.
var (
	leadingModel  = regexp.MustCompile(`(?i)^(?:please,? )?` + modelPhrase + `[.,:;!]?(?: |$)`)
	trailingModel = regexp.MustCompile(`(?i)[.,;?!(] ?` + modelPhrase + `[.!)]*$`)
)

const modelPhrase = `(?:use|using|with|via|ask|con|usa|usando|utiliza) (\w(?:[\w.:/-]*\w)?)`

// mentions lists the words that may be a model's name.
func mentions(message string) []string {
	const reach = 200
	message = strings.TrimSpace(message)
	var words []string
	find := func(pattern *regexp.Regexp, text string) {
		if match := pattern.FindStringSubmatch(strings.Join(strings.Fields(text), " ")); match != nil {
			words = append(words, match[1])
		}
	}
	find(leadingModel, message[:min(reach, len(message))])
	find(trailingModel, message[max(0, len(message)-reach):])
	return words
}

// chooseModel gives the model to ask for, where empty is the gateway's default,
// and a name to show for it.
func (s *service) chooseModel(ctx context.Context, explicit, message string) (model, label string, err error) {
	if model = strings.TrimSpace(explicit); model != "" {
		return model, model, nil
	}
	models, err := s.knownModels(ctx)
	for _, word := range mentions(message) {
		isWord := func(name string) bool { return strings.EqualFold(name, word) }
		for _, known := range models {
			if isWord(known.Name) || slices.ContainsFunc(known.Aliases, isWord) {
				return known.Name, known.Name, nil
			}
		}
	}
	if name := defaultModel(models); name != nil {
		label = *name
	}
	return "", label, err
}

func (s *service) knownModels(ctx context.Context) ([]protocol.ModelInfo, error) {
	list, err := s.models.get(ctx, "gateway", s.gatewayFor(ctx).Models)
	if err != nil {
		return nil, err
	}
	return list.Models, nil
}

func defaultModel(models []protocol.ModelInfo) *string {
	for _, known := range models {
		if known.Default {
			return &known.Name
		}
	}
	return nil
}
