package session

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/manager/sandbox"
)

// Waking says which closed sessions a connection starts again.
type Waking int

// The ways to treat a closed session.
const (
	// WakeNone leaves every closed session closed.
	WakeNone Waking = iota
	// WakeIdle starts those that their user did not close.
	WakeIdle
	// WakeAny starts any.
	WakeAny
	// wakeKnowingly starts any, for a user who knows that it had stopped.
	wakeKnowingly
)

const (
	// settlePause lets the runtime notice that a node has died, or another manager finish a stop.
	settlePause  = 50 * time.Millisecond
	dialAttempts = 5
)

// Connect returns a link to the caller's session. For a session that is
// already linked it asks neither the store nor the runtime.
func (s *Sessions) Connect(ctx context.Context, caller auth.Caller, nodeID string, waking Waking) (*Link, error) {
	id := IDOf(nodeID)
	if link := s.linkForCalls(id); link != nil && link.Record().opensFor(caller, nodeID) {
		return link, nil
	}
	var link *Link
	err := s.withSession(ctx, caller, nodeID, func(ctx context.Context, record Record) (err error) {
		link, err = s.revive(ctx, record, waking)
		return err
	})
	return link, err
}

// Reconnect starts the caller's session again if it is closed, and waits until it is ready.
// An open link proves nothing here: a close that was cut off may be recorded and not yet done.
func (s *Sessions) Reconnect(ctx context.Context, caller auth.Caller, nodeID string) error {
	return s.withSession(ctx, caller, nodeID, func(ctx context.Context, record Record) error {
		_, err := s.revive(ctx, record, wakeKnowingly)
		return err
	})
}

// withSession runs work on the caller's record under its lock, and again
// whenever another manager got in between.
func (s *Sessions) withSession(ctx context.Context, caller auth.Caller, nodeID string, work func(context.Context, Record) error) error {
	unlock, err := s.locks.lock(ctx, IDOf(nodeID))
	if err != nil {
		return err
	}
	defer unlock()
	step, cancel := s.step()
	defer cancel()
	for {
		record, err := s.Get(step, caller, nodeID)
		if err == nil {
			err = work(step, record)
		}
		if !errors.Is(err, errMoved) {
			return unavailable(err)
		}
	}
}

// revive gives a link to a live or closed session. The caller holds its lock.
func (s *Sessions) revive(ctx context.Context, record Record, waking Waking) (*Link, error) {
	if record.State == Closed {
		if waking == WakeNone || waking == WakeIdle && !record.Resumes {
			return nil, record.notRunning()
		}
		return s.resume(ctx, record, waking)
	}
	if link := s.link(record.ID); link != nil {
		return link, nil
	}
	var failure error
	for attempt := range dialAttempts {
		sleep(ctx, time.Duration(attempt*attempt)*settlePause)
		status, err := s.Runtime.Inspect(ctx, record.ID)
		switch {
		case errors.Is(err, sandbox.ErrGone):
			return nil, s.markGone(ctx, record)
		case err != nil:
			return nil, err
		case !status.Running && waking == WakeNone:
			record.Reason = byOutside.reason
			return nil, record.notRunning()
		case !status.Running:
			return s.start(ctx, record, waking)
		}
		ready, cancel := context.WithTimeout(ctx, s.Settings.Node.CreationWait.Duration())
		link, err := s.attach(ready, record, waking == wakeKnowingly)
		timedOut := ready.Err() != nil
		cancel()
		if err == nil {
			return link, nil
		}
		if failure = err; errors.Is(err, errBadNode) && !status.Paused && waking != WakeNone && s.Settings.Node.HealthCheck {
			return s.restart(ctx, record, waking)
		} else if timedOut {
			break
		}
	}
	return nil, httpjson.Errorf(http.StatusServiceUnavailable, "%v: %v", errBadNode, failure)
}

func (s *Sessions) restart(ctx context.Context, record Record, waking Waking) (*Link, error) {
	closed, err := s.stop(ctx, record, byBadHealth)
	if err != nil {
		return nil, err
	}
	return s.resume(ctx, closed, waking)
}

// resume starts a closed session, once its stop is complete.
func (s *Sessions) resume(ctx context.Context, record Record, waking Waking) (*Link, error) {
	if record.Manager != "" {
		if s.isOtherLiveManager(ctx, record.Manager) {
			sleep(ctx, settlePause)
			return nil, errMoved
		}
		if err := s.Runtime.Stop(ctx, record.ID); err != nil {
			return nil, err
		}
	}
	admitted, err := s.admit(ctx, record.Tenant, record.ID)
	if err != nil {
		return nil, err
	}
	defer admitted()
	return s.start(ctx, record, waking)
}

// start runs a stopped sandbox. After a failure the session is closed, with its files.
func (s *Sessions) start(ctx context.Context, stopped Record, waking Waking) (*Link, error) {
	s.unlink(stopped.ID)
	record, err := s.change(ctx, stopped, func(record *Record) {
		record.State, record.Reason, record.Resumes, record.ClosedAt = Live, "", false, time.Time{}
		record.Manager, record.StartedAt = s.me, time.Now().UTC()
		record.Starts++
	})
	if err != nil {
		return nil, err
	}
	ready, cancel := context.WithTimeout(ctx, s.Settings.Node.CreationWait.Duration())
	defer cancel()
	var link *Link
	if err = s.Runtime.Start(ready, s.spec(record)); err == nil {
		link, err = s.attach(ready, record, waking == wakeKnowingly)
	}
	if errors.Is(err, sandbox.ErrGone) {
		return nil, s.markGone(ctx, record)
	} else if err != nil {
		err = s.explainStart(ready, record, err)
		if _, stopErr := s.stop(ctx, record, closing{reason: "it could not start", resumes: true}); errors.Is(stopErr, errMoved) {
			return nil, errMoved
		}
		return nil, err
	}
	// Another manager may have closed it before there was anything to stop.
	if now, err := s.records.Get(ctx, record.ID); err == nil && now.State != Live {
		link.close()
		return nil, errMoved
	}
	return link, nil
}

// markGone records that a sandbox has vanished, and returns the error that says so.
func (s *Sessions) markGone(ctx context.Context, record Record) error {
	if record.Reason != byDisappears.reason {
		var err error
		if record, err = s.change(ctx, record, func(record *Record) { record.close(byDisappears, "") }); err != nil {
			return fmt.Errorf("recording that the sandbox is gone: %w", err)
		}
	}
	return record.notRunning()
}
