package session

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/manager/sandbox"
)

// minRun is how long a node must have run for its crash to be answered with a
// restart at once. One that crashed sooner is restarted by its next call.
const minRun = 10 * time.Second

// errBusy asks for a later try at a sandbox that is being changed.
var errBusy = errors.New("the sandbox is being changed")

// repair brings one sandbox and its record into agreement.
func (s *Sessions) repair(ctx context.Context, id string) error {
	unlock, _ := s.locks.try(id)
	if unlock == nil {
		return errBusy
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(ctx, stepTimeout+s.Settings.Node.CreationWait.Duration())
	defer cancel()
	record, err := s.records.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return s.stopStray(ctx, id)
	} else if err != nil {
		return err
	}
	anothers := s.isOtherLiveManager(ctx, record.Manager)
	switch {
	case record.State == Releasing:
		return s.discard(ctx, record)
	case record.State == Live:
		return s.repairLive(ctx, record, anothers)
	case anothers:
		return nil
	case record.State == Closed:
		return s.repairClosed(ctx, record)
	case s.link(id) == nil:
		// It was never handed out, so it holds nobody's files.
		return s.discard(ctx, record)
	}
	return nil
}

// stopStray never removes: the store may be an old copy, and the files someone's work.
func (s *Sessions) stopStray(ctx context.Context, id string) error {
	status, err := s.Runtime.Inspect(ctx, id)
	if errors.Is(err, sandbox.ErrGone) {
		return nil
	} else if err != nil || !status.Running {
		return err
	}
	slog.Warn("a sandbox has no record, so it is stopped and kept; remove it yourself once its files are safe", "sandbox", id)
	return s.Runtime.Stop(ctx, id)
}

func (s *Sessions) repairClosed(ctx context.Context, record Record) error {
	status, err := s.Runtime.Inspect(ctx, record.ID)
	if errors.Is(err, sandbox.ErrGone) {
		return s.noteGone(ctx, record)
	} else if err == nil && (status.Running || record.Manager != "") {
		_, err = s.stop(ctx, record, closing{reason: record.Reason, resumes: record.Resumes})
	}
	return err
}

func (s *Sessions) noteGone(ctx context.Context, record Record) error {
	if record.Reason == byDisappears.reason {
		return nil
	}
	slog.Warn("a session's sandbox was removed from outside", "sandbox", record.ID)
	_, err := s.change(ctx, record, func(record *Record) { record.close(byDisappears, "") })
	return err
}

func (s *Sessions) repairLive(ctx context.Context, record Record, anothers bool) error {
	if anothers && !s.MonitorOnly {
		return nil
	}
	if !s.MonitorOnly && record.Manager != s.me {
		var err error
		if record, err = s.change(ctx, record, func(record *Record) { record.Manager = s.me }); err != nil {
			return err
		}
	}
	status, err := s.Runtime.Inspect(ctx, record.ID)
	young := time.Since(record.StartedAt) < minRun
	switch {
	case errors.Is(err, sandbox.ErrGone):
		return s.noteGone(ctx, record)
	case err != nil:
		return err
	case status.Running && s.link(record.ID) != nil:
	case status.Running:
		ready, cancel := context.WithTimeout(ctx, s.Settings.Node.CreationWait.Duration())
		defer cancel()
		if _, err = s.attach(ready, record, false); errors.Is(err, errBadNode) && !status.Paused && s.Settings.Node.HealthCheck {
			_, err = s.stop(ctx, record, byBadHealth)
		}
	case anothers && young:
		// Its manager is just starting it.
		return errBusy
	case status.Crashed && !young:
		slog.Info("a node died, and is being restarted", "sandbox", record.ID)
		_, err = s.start(ctx, record, WakeIdle)
	default:
		_, err = s.stop(ctx, record, byOutside)
	}
	return err
}
