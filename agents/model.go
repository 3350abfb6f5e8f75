package agents

import (
	"cmp"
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
	for i, end := range []string{message[:min(reach, len(message))], message[max(0, len(message)-reach):]} {
		pattern := []*regexp.Regexp{leadingModel, trailingModel}[i]
		if match := pattern.FindStringSubmatch(strings.Join(strings.Fields(end), " ")); match != nil {
			words = append(words, match[1])
		}
	}
	return words
}

// chooseModel gives the model to ask for, where empty is the gateway's default,
// and a name to show for it. A gateway that is down fails the call that follows.
func (s *service) chooseModel(ctx context.Context, explicit, message string) (model, label string) {
	if model = strings.TrimSpace(explicit); model != "" {
		return model, model
	}
	models := s.knownModels(ctx)
	for _, word := range mentions(message) {
		for _, known := range models {
			if strings.EqualFold(known.Name, word) || slices.ContainsFunc(known.Aliases, func(alias string) bool { return strings.EqualFold(alias, word) }) {
				return known.Name, known.Name
			}
		}
	}
	return "", *cmp.Or(defaultModel(models), new(""))
}

func (s *service) knownModels(ctx context.Context) []protocol.ModelInfo {
	list, err := s.models.get(ctx, s.gatewayFor(ctx).Models)
	if err != nil {
		return nil
	}
	return list.Models
}

func defaultModel(models []protocol.ModelInfo) *string {
	for _, known := range models {
		if known.Default {
			return &known.Name
		}
	}
	return nil
}
