package agents

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/tracing"
	"github.com/toolserver/toolserver/protocol"
)

const maxModelName = 256

var errStopped = httpjson.Errorf(http.StatusConflict, "the turn was stopped before it began")

// request is a message for a conversation, from either transport.
type request struct {
	protocol.Prompt
	message string
	// field is the message's name in the request.
	field string
	// stream asks for the model's text and the tools' output as they come.
	stream bool
	// patient waits behind a running turn, and else the message is refused.
	patient bool
}

// outcome is how a request ended: with a turn, failed or not, or refused.
type outcome struct {
	turn    protocol.Turn
	refusal error
}

// turn is a running turn.
type turn struct {
	*service
	request
	live *live
	stop context.CancelCauseFunc

	// These are set before the turn's first event.
	conversation conversation
	sandbox      *sandbox
	// earlier is the history for the model, oldest first.
	earlier []turnRecord
	started time.Time
	// stale says that the conversation's title or time needs an update.
	stale bool

	// These belong to the loop.
	callIDs    map[string]bool
	unfinished strings.Builder
	imageless  bool
	// images holds the figures that the last round sent.
	images map[string]protocol.ModelImage

	mu     sync.Mutex
	record turnRecord
	// storedBytes and streamedBytes count against the turn's bounds.
	storedBytes, streamedBytes int
}

// submit queues a turn, which then runs apart from the request in ctx.
func (s *service) submit(ctx context.Context, at address, req request) (<-chan outcome, error) {
	if err := s.check(req); err != nil {
		return nil, err
	}
	ctx, stop := s.detach(ctx)
	l := s.roster.hold(at)
	ticket, err := l.enqueueTurn(stop, req.patient)
	if err != nil {
		stop(nil)
		s.roster.drop(l)
		return nil, err
	}
	t := &turn{service: s, request: req, live: l, stop: stop, callIDs: map[string]bool{}}
	ended := make(chan outcome, 1)
	s.work.Go(func() {
		defer s.roster.drop(l)
		defer stop(nil)
		if err := t.begin(ctx, ticket); err != nil {
			l.leave(ticket, nil)
			ended <- outcome{refusal: causeOf(ctx, err)}
			return
		}
		record := t.run(ctx)
		l.leave(ticket, lastEvent(record.Turn, t.sandbox.nodeID()))
		ended <- outcome{turn: record.Turn}
	})
	return ended, nil
}

func (s *service) check(req request) error {
	switch {
	case strings.TrimSpace(req.message) == "":
		return httpjson.Invalid(req.field, "missing", "the message is empty")
	case len(req.message) > s.settings.MaxMessageBytes:
		return s.errTooLong()
	case len(req.Model) > maxModelName:
		return httpjson.Invalid("model", "value_error", fmt.Sprintf("a model's name has at most %d bytes", maxModelName))
	}
	return nil
}

func (s *service) errTooLong() error {
	return httpjson.Errorf(http.StatusRequestEntityTooLarge,
		"the message is past the limit of %d bytes (max_message_bytes): attach long text as a file", s.settings.MaxMessageBytes)
}

// causeOf prefers the reason why ctx ended to the error that this led to.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// begin waits until the turn has the conversation to itself, in this process
// and in all others.
func (t *turn) begin(ctx context.Context, ticket *ticket) error {
	if err := ticket.wait(ctx); err != nil {
		return err
	}
	wasLatest, err := t.open(ctx, t.live)
	if err != nil {
		return err
	}
	for {
		// A stop that comes this early still leaves the message in the conversation.
		err := t.claim(context.WithoutCancel(ctx))
		if err == nil {
			break
		}
		if !errors.Is(err, errBusy) || !t.patient {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	c := t.conversation
	t.stale = c.Title == "" || t.started.Sub(c.UpdatedAt) > time.Second || !wasLatest && t.record.Number > 1
	t.sandbox = t.sandboxOf(ctx, c)
	return nil
}

func (t *turn) claim(ctx context.Context) (err error) {
	if t.conversation, err = t.archive.ensure(ctx, t.live.address, titleOf(t.message)); err != nil {
		return err
	}
	latest, err := t.archive.quiet(ctx, t.conversation, max(1, t.settings.HistoryTurns-1))
	if err != nil {
		return err
	}
	if t.earlier, err = t.archive.history(ctx, t.conversation, latest, t.settings.HistoryTurns-1); err != nil {
		return err
	}
	t.started = time.Now()
	t.record = turnRecord{Turn: protocol.Turn{
		Number:    1,
		State:     protocol.TurnRunning,
		StartedAt: t.started.UTC(),
		Message:   t.message,
		Trace:     []protocol.Step{},
		Usage:     protocol.TurnUsage{CostUSD: new(0.0)},
	}}
	if len(latest) > 0 {
		t.record.Number = latest[0].Number + 1
	}
	t.record.Attachments = t.conversation.attachedSince(lastHeard(t.earlier, latest))
	t.storedBytes = encodedSize(t.record)
	return t.archive.claim(ctx, t.conversation, t.record)
}

// titleOf gives the first words of a message.
func titleOf(message string) string {
	return fmt.Sprintf("%.80s", strings.Join(strings.Fields(fmt.Sprintf("%.400s", strings.TrimSpace(message))), " "))
}

// run takes a turn that has begun to its end, and stores it.
func (t *turn) run(ctx context.Context) turnRecord {
	ctx, span := tracing.Start(ctx, tracing.Chain, "turn")
	stopKeeping := t.keep(ctx)
	err := t.loop(ctx)
	if err = causeOf(ctx, err); errors.Is(err, errStopped) {
		err = nil
		t.answer(protocol.TurnStopped, strings.TrimSpace(t.unfinished.String()+"\n\n"+noteStopped))
	}
	stopKeeping()

	record := t.snapshot()
	if err != nil {
		record.fail(err)
	}
	if err := t.archive.save(context.WithoutCancel(ctx), t.conversation, record); err != nil {
		record.fail(httpjson.Errorf(http.StatusServiceUnavailable, "the turn could not be stored: %v", err))
	}
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("langsmith.metadata.thread_id", t.conversation.UID),
			attribute.String("input.value", record.Message),
			attribute.String("output.value", record.Answer),
			attribute.String("toolserver.turn.state", record.State))
	}
	tracing.End(span, err)
	return record
}

// snapshot is the turn so far.
func (t *turn) snapshot() turnRecord {
	t.mu.Lock()
	defer t.mu.Unlock()
	record := t.record
	record.Trace, record.Found = slices.Clip(record.Trace), slices.Clip(record.Found)
	record.Usage.LatencyMS = milliseconds(time.Since(t.started))
	return record
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
