package agents

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"golang.org/x/sync/errgroup"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/internal/tracing"
	"github.com/toolserver/toolserver/protocol"
)

// A sandbox is untrusted, so what comes from it is bounded here too.
const (
	maxCallsAtOnce    = 16
	maxResultBytes    = 256 << 10
	maxFigures        = 32
	maxFigureBytes    = 10 << 20
	maxStreamedOutput = 1 << 20

	resultLeftOut = "[The result is left out, since this turn's results are too large.]"
	// leftOutStepBytes is about the size of a step with that result and no arguments.
	leftOutStepBytes = 256
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// runTools runs a round's calls side by side, and records a result for each.
// A tool's failure is for the model. The error is for what the model cannot mend.
func (t *turn) runTools(ctx context.Context, calls []protocol.ModelToolCall) error {
	var group errgroup.Group
	group.SetLimit(maxCallsAtOnce)
	for _, call := range calls {
		group.Go(func() error { return t.runTool(ctx, call) })
	}
	return group.Wait()
}

func (t *turn) runTool(ctx context.Context, call protocol.ModelToolCall) error {
	began := time.Now()
	t.emit(protocol.AgentToolStart, fields{"id": call.ID, "name": call.Name, "arguments": call.Arguments, "start_ms": milliseconds(began.Sub(t.started))})
	ctx, span := tracing.Start(ctx, tracing.Tool, call.Name)
	step := &protocol.ToolStep{ID: call.ID, Name: call.Name, Arguments: call.Arguments, IsError: true}

	var output strings.Builder
	result, notice, err := t.execute(ctx, call, &output)
	switch {
	case err == nil:
		step.IsError = result.Failed()
		step.Result, step.Figures = t.digest(context.WithoutCancel(ctx), result.Parts())
	case ctx.Err() != nil:
		step.Result = "The call was stopped, and may have run in part."
		if output.Len() > 0 {
			step.Result += " Its output so far:\n" + output.String()
		}
	default:
		step.Result = explain(err).Message
	}
	step.Result = notice + shorten(step.Result, maxResultBytes)
	step.DurationMS = milliseconds(time.Since(began))

	var failure error
	if span.IsRecording() {
		span.SetAttributes(attribute.String("gen_ai.tool.name", call.Name), attribute.String("gen_ai.tool.call.id", call.ID),
			attribute.String("input.value", string(call.Arguments)), attribute.String("output.value", step.Result))
		if step.IsError {
			failure = errors.New("the tool failed")
		}
	}
	tracing.End(span, failure)
	t.add(protocol.Step{Type: protocol.StepTool, ToolStep: step}, began)
	return err
}

func (t *turn) execute(ctx context.Context, call protocol.ModelToolCall, output *strings.Builder) (result client.Result, notice string, err error) {
	if text, invalid := call.InvalidArguments(); invalid {
		return textResult(http.StatusUnprocessableEntity,
			fmt.Sprintf("The tool did not run, since its arguments are not a valid JSON object: %.500s\nCall it again with valid JSON.", text)), "", nil
	}
	var options []client.CallOption
	if t.stream {
		options = append(options, client.WithOutput(func(text string) { t.relay(call.ID, text, output) }))
	}
	notice, err = t.sandbox.use(ctx, func(ctx context.Context, session *client.Session) (err error) {
		if call.Name == findTools.Name {
			result, err = t.find(ctx, session, call.Arguments)
		} else {
			result, err = session.Call(ctx, call.Name, call.Arguments, options...)
		}
		return err
	})
	// The sandbox is there, and would not take this one call.
	if refusal, ok := errors.AsType[*refusedCall](err); ok {
		return textResult(http.StatusInternalServerError, refusal.detail), notice, nil
	}
	return result, notice, err
}

// relay passes on a tool's output while it runs.
func (t *turn) relay(id, text string, soFar *strings.Builder) {
	room := maxStreamedOutput - soFar.Len()
	if room <= 0 {
		return
	}
	if len(text) >= room {
		text = text[:room] + "\n[The rest is not shown live. The result will have its end.]\n"
	}
	soFar.WriteString(text)
	t.emit(protocol.AgentToolOutput, fields{"id": id, "text": text})
}

// digest splits a result into its text and its figures, and stores those.
func (t *turn) digest(ctx context.Context, parts []protocol.Part) (string, []protocol.Figure) {
	var texts []string
	var figures []protocol.Figure
	for _, part := range parts {
		if !part.IsBinary() {
			texts = append(texts, part.Text)
		} else if figure, err := t.storeFigure(ctx, part.Data, len(figures)); err != nil {
			texts = append(texts, fmt.Sprintf("[%d bytes of %.100s are not shown: %v]", len(part.Data), part.MediaType, err))
		} else {
			figures = append(figures, figure)
		}
	}
	return strings.Join(texts, "\n"), figures
}

func (t *turn) storeFigure(ctx context.Context, data []byte, before int) (protocol.Figure, error) {
	// The bytes decide the type, whatever the sandbox calls them.
	figure := protocol.Figure{ID: rand.Text(), MediaType: http.DetectContentType(data), Size: len(data)}
	switch {
	case !slices.Contains(imageTypes, figure.MediaType):
		return figure, errors.New("only PNG, JPEG, GIF and WebP images can be")
	case figure.Size > maxFigureBytes:
		return figure, fmt.Errorf("a figure has at most %d bytes", maxFigureBytes)
	case before >= maxFigures:
		return figure, fmt.Errorf("one call shows at most %d figures", maxFigures)
	}
	return figure, t.archive.figures.Create(ctx, figureKey(t.conversation, figure.ID), protocol.ModelImage{MediaType: figure.MediaType, Data: data})
}
