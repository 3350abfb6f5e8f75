package agents

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

const (
	// Past fullTurnBytes, which is more than a model can read, the next round is the last.
	fullTurnBytes = 4 << 20
	// maxTurnBytes keeps a turn within what one record holds.
	maxTurnBytes = 12 << 20
	// maxStreamedBytes bounds the text and output that wait in memory for a socket to rejoin.
	maxStreamedBytes = 16 << 20
	// eventOverhead is about what an event of the feed takes beside its data.
	eventOverhead = 200
)

const (
	lastRoundPrompt = "You have used all the tool rounds of this turn. Call no more tools: answer now with what you have, and say what is left undone."

	noteStopped  = "*Stopped.*"
	noteEmpty    = "*The model gave an empty reply. Ask again, or pick another model.*"
	noteCutOff   = "*The reply was cut off at the model's output limit.*"
	noteFiltered = "*The provider's content filter blocked the reply.*"
	noteRounds   = "*The model still wanted to call tools after %d rounds, and was stopped (MAX_TOOL_ROUNDS). Send another message to let it go on.*"
)

// loop asks the model and runs its tools, until it answers.
func (t *turn) loop(ctx context.Context) error {
	model, label, err := t.chooseModel(ctx, t.Model, t.message)
	t.mu.Lock()
	t.record.Model = label
	t.mu.Unlock()
	t.live.begin(t, startEvent(t.snapshot().Turn))
	if err != nil {
		return err
	}
	listed, err := t.listedTools(ctx)
	if err != nil {
		return err
	}
	for round := 1; ; round++ {
		last := round >= t.settings.MaxToolRounds || t.size() > fullTurnBytes
		t.live.publish(encodeEvent(protocol.AgentLLMStart, t.record.Number, fields{"round": round, "model": label}), false)
		began := time.Now()
		reply, err := t.generate(ctx, round, protocol.GenerateRequest{Model: model, Tools: t.offered(listed)}, last)
		if err != nil {
			return err
		}
		if err := t.addReply(round, began, reply); err != nil {
			return err
		}
		if len(reply.ToolCalls) == 0 || last || reply.FinishReason == protocol.FinishContentFilter {
			t.answer(protocol.TurnDone, answerOf(reply, round))
			return nil
		}
		if err := cmp.Or(t.runTools(ctx, reply.ToolCalls), ctx.Err()); err != nil {
			return err
		}
	}
}

func (t *turn) generate(ctx context.Context, round int, req protocol.GenerateRequest, last bool) (*protocol.GenerateResponse, error) {
	req.Temperature = t.Temperature
	req.UseCache = cmp.Or(t.UseCache, new(t.Temperature != nil && *t.Temperature == 0))
	system := t.settings.SystemPrompt
	if last {
		req.ToolChoice = protocol.ToolChoiceNone
		system += "\n\n" + lastRoundPrompt
	}
	for {
		var hasImages bool
		req.Messages, hasImages = t.messages(ctx, strings.TrimSpace(system))
		reply, err := t.ask(ctx, round, req)
		if !t.lighten(err, hasImages) {
			return reply, err
		}
	}
}

// tooMuchToRead matches how providers say that a request is past the model's context.
var tooMuchToRead = regexp.MustCompile(`(?i)context.(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens|token count.* exceeds`)

// lighten leaves out what a model may have refused, and reports whether to ask
// again. Without it, what is in the history would fail every later turn too.
func (t *turn) lighten(err error, hasImages bool) bool {
	refusal, ok := errors.AsType[*protocol.GatewayError](err)
	if !ok || t.unfinished.Len() > 0 {
		return false
	}
	tooLarge := refusal.Status == http.StatusRequestEntityTooLarge
	switch {
	case !tooLarge && refusal.Status != http.StatusBadRequest:
		return false
	case len(t.earlier) > 0 && (tooLarge && !hasImages || tooMuchToRead.MatchString(refusal.Message)):
		t.earlier = t.earlier[(len(t.earlier)+1)/2:]
	case hasImages:
		t.imageless = true
	default:
		return false
	}
	return true
}

func (t *turn) ask(ctx context.Context, round int, req protocol.GenerateRequest) (*protocol.GenerateResponse, error) {
	if !t.stream {
		return t.gatewayFor(ctx).Generate(ctx, req)
	}
	return t.gatewayFor(ctx).Stream(ctx, req, func(event protocol.GenerateEvent) {
		if event.Type == protocol.GenerateEventText && t.emit(protocol.AgentText, fields{"round": round, "text": event.Text}) &&
			t.unfinished.Len() < fullTurnBytes/8 {
			t.unfinished.WriteString(event.Text)
		}
	})
}

// emit publishes an event for sockets that stream, while there is room. The
// steps hold all that it might leave out.
func (t *turn) emit(kind string, event fields) bool {
	data := encodeEvent(kind, t.record.Number, event)
	t.mu.Lock()
	t.streamedBytes += len(data) + eventOverhead
	fits := t.streamedBytes <= maxStreamedBytes
	t.mu.Unlock()
	if fits {
		t.live.publish(data, true)
	}
	return fits
}

func (t *turn) addReply(round int, began time.Time, reply *protocol.GenerateResponse) error {
	t.unfinished.Reset()
	calls := reply.ToolCalls
	for i := range calls {
		// Some servers number the calls of each reply from the start.
		if calls[i].ID == "" || t.callIDs[calls[i].ID] {
			calls[i].ID = "call_" + rand.Text()
		}
		t.callIDs[calls[i].ID] = true
	}
	step := protocol.Step{Type: protocol.StepLLM, Content: reply.Content, ModelStep: &protocol.ModelStep{
		Round:         round,
		Model:         reply.Model,
		ProviderModel: reply.ProviderModel,
		FallbackFrom:  reply.FallbackFrom,
		FinishReason:  reply.FinishReason,
		Cached:        reply.Cached,
		LatencyMS:     milliseconds(time.Since(began)),
		Usage:         reply.Usage,
		CostUSD:       reply.EstimatedCostUSD,
		ToolCalls:     append([]protocol.ModelToolCall{}, calls...),
	}}
	// Its text comes twice more in the answer, and each call once more with its result.
	if size := encodedSize(step); t.size()+3*size+len(calls)*leftOutStepBytes > maxTurnBytes {
		return httpjson.Errorf(http.StatusBadGateway, "the model's reply of %d bytes would take the turn past the limit of %d bytes", size, maxTurnBytes)
	}
	t.add(step, began)
	return nil
}

func answerOf(reply *protocol.GenerateResponse, round int) string {
	var note string
	switch {
	case reply.FinishReason == protocol.FinishContentFilter:
		note = noteFiltered
	case len(reply.ToolCalls) > 0:
		note = fmt.Sprintf(noteRounds, round)
	case reply.FinishReason == protocol.FinishLength:
		note = noteCutOff
	case strings.TrimSpace(reply.Content) == "":
		note = noteEmpty
	default:
		return reply.Content
	}
	return strings.TrimSpace(reply.Content + "\n\n" + note)
}

func (t *turn) answer(state, content string) {
	t.add(protocol.Step{Type: protocol.StepAnswer, Content: content}, time.Now())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.record.State, t.record.Answer = state, content
}

// add puts a step in the trace and on the feed, in the same order in both.
func (t *turn) add(step protocol.Step, began time.Time) {
	step.StartMS = milliseconds(began.Sub(t.started))
	size := encodedSize(step)
	t.mu.Lock()
	defer t.mu.Unlock()
	if step.ToolStep != nil && t.storedBytes+size > 2*fullTurnBytes {
		step.Result, size = resultLeftOut, size-encodedSize(step.Result)+len(resultLeftOut)
	}
	t.storedBytes += size
	t.record.Trace = append(t.record.Trace, step)
	usage := &t.record.Usage
	switch step.Type {
	case protocol.StepTool:
		usage.ToolCalls++
	case protocol.StepLLM:
		t.record.Model, t.record.ProviderModel = step.Model, step.ProviderModel
		usage.LLMCalls++
		usage.InputTokens += step.Usage.InputTokens
		usage.OutputTokens += step.Usage.OutputTokens
		usage.CostUSD = addCost(usage.CostUSD, step.CostUSD)
	}
	t.live.publish(stepEvent(t.record.Number, step), false)
}

// addCost is unknown when either part is.
func addCost(a, b *float64) *float64 {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

func (t *turn) size() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.storedBytes
}
