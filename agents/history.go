package agents

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/toolserver/toolserver/protocol"
)

const (
	// maxEarlierResult cuts the results of earlier turns, so that one large turn
	// doesn't overflow the model's context in all those that follow.
	maxEarlierResult = 16 << 10
	// maxUnheard bounds the search for history behind a run of failed turns.
	maxUnheard = 100

	// The model gets the latest maxImages figures, of the sizes that every provider takes.
	maxImages         = 6
	maxImageBytes     = 3_750_000
	maxImagesTogether = 12 << 20

	resultMissing = "The call was interrupted, and may have run in part."
	answerMissing = "(This turn failed before I could answer.)"
	imageMissing  = "\n[A figure was shown to the user here. You cannot see it.]"
)

// heard reports whether a turn is part of the history. One that failed before
// any reply is left out, since its message may be what the provider refuses.
func heard(t turnRecord) bool { return len(t.Trace) > 0 }

// history returns up to count heard turns, oldest first. Latest is the
// conversation's end, the newest first.
func (a *archive) history(ctx context.Context, c conversation, latest []turnRecord, count int) ([]turnRecord, error) {
	if len(latest) == 0 {
		return nil, nil
	}
	var turns []turnRecord
	newest := latest[0].Number
	for i := 0; i < min(newest, count+maxUnheard) && len(turns) < count; i++ {
		var turn turnRecord
		var err error
		if i < len(latest) {
			turn = latest[i]
		} else if turn, err = a.turns.Get(ctx, turnKey(c, newest-i)); err != nil {
			return nil, err
		}
		if heard(turn) {
			turns = append(turns, turn)
		}
	}
	slices.Reverse(turns)
	return turns, nil
}

// lastHeard is the number of the last turn that the model got to read, or 0.
func lastHeard(earlier, latest []turnRecord) int {
	switch {
	case len(latest) > 0 && heard(latest[0]):
		return latest[0].Number
	case len(earlier) > 0:
		return earlier[len(earlier)-1].Number
	default:
		return 0
	}
}

// message is a message for the model whose images are not loaded yet.
type message struct {
	protocol.ModelMessage
	figures []protocol.Figure
}

// messagesOf derives the model's view of a turn from its trace. However the
// turn ended, each call has its result, in the calls' order, and a turn that
// is over ends on the assistant's text. Every provider accepts that.
func messagesOf(t protocol.Turn) []message {
	text := t.Message
	if len(t.Attachments) > 0 {
		text += "\n\nAttached, in the workspace:"
		for _, file := range t.Attachments {
			text += fmt.Sprintf("\n- %q (%d bytes)", file.Name, file.Size)
		}
	}
	messages := []message{{ModelMessage: protocol.ModelMessage{Role: protocol.RoleUser, Content: text}}}
	results := map[string]*protocol.ToolStep{}
	for _, step := range t.Trace {
		if step.Type == protocol.StepTool {
			results[step.ID] = step.ToolStep
		}
	}
	over := t.State != protocol.TurnRunning
	answer := answerMissing
	for i, step := range t.Trace {
		if step.Type == protocol.StepAnswer {
			answer = step.Content
		}
		// The calls of a reply that the answer follows were never run.
		if step.Type != protocol.StepLLM || len(step.ToolCalls) == 0 || i+1 < len(t.Trace) && t.Trace[i+1].Type == protocol.StepAnswer {
			continue
		}
		messages = append(messages, message{ModelMessage: protocol.ModelMessage{Role: protocol.RoleAssistant, Content: step.Content, ToolCalls: step.ToolCalls}})
		for _, call := range step.ToolCalls {
			messages = append(messages, resultMessage(call, results[call.ID], over))
		}
	}
	if over {
		messages = append(messages, message{ModelMessage: protocol.ModelMessage{Role: protocol.RoleAssistant, Content: answer}})
	}
	return messages
}

func resultMessage(call protocol.ModelToolCall, result *protocol.ToolStep, earlier bool) message {
	if result == nil {
		result = &protocol.ToolStep{Result: resultMissing, IsError: true}
	}
	content := result.Result
	if earlier {
		content = shorten(content, maxEarlierResult)
	}
	if strings.TrimSpace(content) == "" {
		content = "(no output)"
	}
	return message{
		protocol.ModelMessage{Role: protocol.RoleTool, Content: content, ToolCallID: call.ID, Name: call.Name, IsError: result.IsError},
		result.Figures,
	}
}

// shorten keeps the head and the tail of a text that is past the limit.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head, tail := strings.ToValidUTF8(text[:limit/2], ""), strings.ToValidUTF8(text[len(text)-limit/2:], "")
	return fmt.Sprintf("%s\n[%d bytes are left out]\n%s", head, len(text)-len(head)-len(tail), tail)
}

// messages is what the model reads in the next round.
func (t *turn) messages(ctx context.Context, system string) (messages []protocol.ModelMessage, hasImages bool) {
	var all []message
	if system != "" {
		all = append(all, message{ModelMessage: protocol.ModelMessage{Role: protocol.RoleSystem, Content: system}})
	}
	for _, earlier := range t.earlier {
		all = append(all, messagesOf(earlier.Turn)...)
	}
	all = append(all, messagesOf(t.snapshot().Turn)...)

	messages = make([]protocol.ModelMessage, len(all))
	sent, bytes := map[string]protocol.ModelImage{}, 0
	for i, m := range slices.Backward(all) {
		for _, figure := range slices.Backward(m.figures) {
			if t.imageless || len(sent) == maxImages || figure.Size > maxImageBytes || bytes+figure.Size > maxImagesTogether {
				m.Content += imageMissing
			} else if image, err := t.image(ctx, figure.ID); err != nil {
				m.Content += imageMissing
			} else {
				m.Images = append(m.Images, image)
				sent[figure.ID], bytes = image, bytes+figure.Size
			}
		}
		slices.Reverse(m.Images)
		messages[i] = m.ModelMessage
	}
	t.images = sent
	return messages, len(sent) > 0
}

func (t *turn) image(ctx context.Context, id string) (protocol.ModelImage, error) {
	if image, ok := t.images[id]; ok {
		return image, nil
	}
	return t.archive.figures.Get(ctx, figureKey(t.conversation, id))
}
