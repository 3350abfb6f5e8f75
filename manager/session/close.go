package session

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
)

// lateWork is how long an engine may go on making something after its caller has had an error.
const lateWork = 10 * time.Second

// errUnsettled asks for a later try at removing what the engine may still be making.
var errUnsettled = errors.New("the engine may still be making the sandbox")

// Close stops the caller's session, and keeps its files.
func (s *Sessions) Close(ctx context.Context, caller auth.Caller, nodeID string) error {
	return s.withSession(ctx, caller, nodeID, func(ctx context.Context, record Record) error {
		if record.Reason == byDisappears.reason {
			return nil
		}
		_, err := s.stop(ctx, record, byUser)
		return err
	})
}

// Release deletes the caller's session and its files.
func (s *Sessions) Release(ctx context.Context, caller auth.Caller, nodeID string) error {
	return s.withSession(ctx, caller, nodeID, s.discard)
}

// Retire closes the session of a node that has agreed to stop for idleness.
func (s *Sessions) Retire(ctx context.Context, link *Link) error {
	return s.stopLinked(ctx, link, byIdleness)
}

// IdledInstead reports whether a request, sent on link and cut off that long
// after, cannot have run: its node agreed to stop, and had it taken the
// request it would not have been idle for long enough.
func (s *Sessions) IdledInstead(ctx context.Context, link *Link, after time.Duration) bool {
	run := link.Record()
	if after >= s.idleLimit() || s.storeDown.Load() {
		return false
	}
	now, err := s.records.Get(ctx, run.ID)
	return err == nil && now.Idled != nil && *now.Idled == run.Starts
}

// stopLinked closes the run that link belongs to, if that is still the current one.
func (s *Sessions) stopLinked(ctx context.Context, link *Link, why closing) error {
	unlock, err := s.locks.lock(ctx, link.Record().ID)
	if err != nil {
		return err
	}
	defer unlock()
	defer link.close()
	step, cancel := s.step()
	defer cancel()
	if _, err = s.stop(step, link.Record(), why); errors.Is(err, errMoved) {
		return nil
	}
	return unavailable(err)
}

func (r *Record) close(why closing, stopper string) {
	if r.State != Closed {
		r.ClosedAt = time.Now().UTC()
	}
	r.State, r.Reason, r.Resumes, r.Manager = Closed, why.reason, why.resumes, stopper
	r.Overfull = cmp.Or(why.overfull, r.Overfull)
	if why == byIdleness {
		r.Idled = new(r.Starts)
	}
}

// endRun is change for a run's end, and drops its link. Readers can see the write
// before it returns, so new calls wait for its outcome. The caller holds the lock.
func (s *Sessions) endRun(ctx context.Context, seen Record, apply func(*Record)) (Record, error) {
	link := s.link(seen.ID)
	if link == nil {
		return s.change(ctx, seen, apply)
	}
	link.ending.Store(true)
	record, err := s.change(ctx, seen, apply)
	if err != nil {
		link.ending.Store(false)
		return record, err
	}
	link.close()
	return record, nil
}

// stop closes a session. The record names this manager until the sandbox has
// stopped, so that no other starts it in between. The caller holds its lock.
func (s *Sessions) stop(ctx context.Context, record Record, why closing) (Record, error) {
	if record.State == Closed && s.isOtherLiveManager(ctx, record.Manager) {
		sleep(ctx, settlePause)
		return record, errMoved
	}
	record, err := s.endRun(ctx, record, func(record *Record) { record.close(why, s.me) })
	if err != nil {
		return record, err
	}
	slog.Debug("session closed", "sandbox", record.ID, "reason", why.reason)
	if err := s.Runtime.Stop(ctx, record.ID); err != nil {
		return record, err
	}
	return s.change(ctx, record, func(record *Record) { record.Manager = "" })
}

// discard removes a sandbox and then its record, unless that has moved on from
// what was seen. Nothing else removes a sandbox. The caller holds its lock.
func (s *Sessions) discard(ctx context.Context, seen Record) error {
	record, err := s.endRun(ctx, seen, func(record *Record) {
		if record.State == Creating {
			record.ClosedAt = time.Now().UTC()
		}
		record.State = Releasing
	})
	if err != nil {
		return err
	}
	if err := s.Runtime.Remove(ctx, record.ID); err != nil {
		return err
	}
	if record.Snapshot == record.ID {
		if err := s.Runtime.DeleteSnapshot(ctx, record.ID); err != nil {
			return err
		}
	}
	if record.StartedAt.IsZero() && time.Since(record.ClosedAt) < lateWork {
		return errUnsettled
	}
	if record.Name != "" {
		if err := s.forgetName(ctx, record); err != nil {
			return err
		}
	}
	return s.records.Delete(ctx, record.ID)
}

// abandon removes a sandbox whose making failed, unless it became a session
// after all, and goes on trying in the background.
func (s *Sessions) abandon(failed Record) {
	s.unlink(failed.ID)
	removed := func() bool {
		// Even a manager that is stopping tidies up.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), stepTimeout)
		defer cancel()
		// A manager that took this one for dead may have deleted the record before there was a sandbox to remove.
		record, err := s.records.GetOrCreate(ctx, failed.ID, failed)
		if err == nil && !record.exists() {
			err = s.discard(ctx, record)
		}
		if err == nil || errors.Is(err, errUnsettled) {
			// The monitor deletes the record.
			s.repairs.add(failed.ID)
			return true
		}
		slog.Debug("a failed sandbox will be removed later", "sandbox", failed.ID, "error", err)
		return false
	}
	if !removed() {
		s.spawn(func() {
			for sleep(s.life, retryAfter) && !removed() {
			}
		})
	}
}

// discardNow is discard for a sandbox that is nobody's, where the monitor makes up for a failure.
func (s *Sessions) discardNow(record Record) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), stepTimeout)
	defer cancel()
	unlock, err := s.locks.lock(ctx, record.ID)
	if err == nil {
		defer unlock()
		err = s.discard(ctx, record)
	}
	if err != nil && !errors.Is(err, errMoved) {
		slog.Warn("an unused sandbox will be removed later", "sandbox", record.ID, "error", err)
		s.unlink(record.ID)
	}
}

func (s *Sessions) discardLater(record Record) { s.spawn(func() { s.discardNow(record) }) }

// Prune returns the caller's sessions that have been closed for that many days.
// With release, it releases those that it approves of, and returns only them.
func (s *Sessions) Prune(ctx context.Context, caller auth.Caller, days float64, release func(Record) bool) ([]Record, error) {
	records, err := s.List(ctx, caller)
	if err != nil {
		return nil, err
	}
	old := func(record Record) bool {
		return record.State == Closed && time.Since(record.ClosedAt).Hours() >= 24*days
	}
	var pruned []Record
	for _, listed := range records {
		switch {
		case !old(listed):
		case release == nil:
			pruned = append(pruned, listed)
		case release(listed):
			err := s.withSession(ctx, caller, listed.NodeID, func(ctx context.Context, record Record) error {
				if !old(record) {
					return UnknownError{}
				}
				return s.discard(ctx, record)
			})
			if err == nil {
				pruned = append(pruned, listed)
			} else if !errors.As(err, new(UnknownError)) {
				return pruned, err
			}
		}
	}
	return pruned, nil
}
