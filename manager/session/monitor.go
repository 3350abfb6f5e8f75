package session

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
)

const (
	// reconcileEvery is the period of the safety net below the runtime's events.
	reconcileEvery = time.Minute
	retryAfter     = 2 * time.Second
	repairWorkers  = 4
)

// repairQueue is a set of sandbox ids to look at.
type repairQueue struct {
	more, all chan struct{}

	mu  sync.Mutex
	ids map[string]bool
	// open is false where no monitor takes from the queue, which then stays empty.
	open bool
}

func newRepairQueue(open bool) *repairQueue {
	return &repairQueue{open: open, more: make(chan struct{}, repairWorkers), all: make(chan struct{}, 1), ids: map[string]bool{}}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (q *repairQueue) add(id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open {
		q.ids[id] = true
		signal(q.more)
	}
}

// addAll asks for a reconcile.
func (q *repairQueue) addAll() { signal(q.all) }

func (q *repairQueue) pop() (id string, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for id := range q.ids {
		delete(q.ids, id)
		return id, true
	}
	return "", false
}

// watch follows the runtime's events, and starts again when their stream breaks.
func (s *Sessions) watch(ctx context.Context) {
	for warned := false; ; {
		err := s.Runtime.Watch(ctx, func(id string) {
			warned = false
			if id != "" {
				s.repairs.add(id)
				return
			}
			s.repairs.addAll()
			for _, p := range s.pools {
				p.nudge()
			}
		})
		if !warned && ctx.Err() == nil {
			slog.Warn("the runtime does not answer; trying again until it does", "error", err)
			warned = true
		}
		if !sleep(ctx, time.Second) {
			return
		}
	}
}

func (s *Sessions) reconcileOften(ctx context.Context) {
	for {
		wait := reconcileEvery
		if s.MonitorOnly {
			// It hears of new sessions in no other way.
			wait = min(wait, s.checkInterval())
		}
		if err := s.Reconcile(ctx); err != nil && ctx.Err() == nil {
			slog.Debug("reconciling", "error", err)
			wait = retryAfter
		}
		select {
		case <-s.repairs.all:
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// Reconcile compares all records with all sandboxes, and queues each pair that
// looks wrong. It changes nothing on the word of these listings, which are
// stale at once: repair looks again.
func (s *Sessions) Reconcile(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	sandboxes, err := s.Runtime.List(ctx)
	if err != nil {
		return err
	}
	records, err := s.allRecords(ctx)
	if err != nil {
		return err
	}
	others := map[string]bool{}
	for _, record := range records {
		if _, asked := others[record.Manager]; !asked {
			others[record.Manager] = s.isOtherLiveManager(ctx, record.Manager)
		}
		running, exists := sandboxes[record.ID]
		delete(sandboxes, record.ID)
		if !s.looksRight(record, running, exists, others[record.Manager]) {
			s.repairs.add(record.ID)
		}
	}
	for id, running := range sandboxes {
		if running {
			s.repairs.add(id)
		}
	}
	if days := s.Settings.RetentionDays; days > 0 {
		_, err = s.Prune(ctx, auth.Anyone, days, func(Record) bool { return true })
	}
	return errors.Join(err, s.sweepSnapshots(ctx))
}

func (s *Sessions) looksRight(record Record, running, exists, anothers bool) bool {
	switch record.State {
	case Closed:
		return anothers || !running && record.Manager == "" && (exists || record.Reason == byDisappears.reason)
	case Live:
		return anothers && !s.MonitorOnly || s.link(record.ID) != nil && (record.Manager == s.me || s.MonitorOnly)
	case Creating, Pooled:
		return anothers || s.link(record.ID) != nil
	default:
		return false
	}
}

func (s *Sessions) repairAll(ctx context.Context) {
	for ctx.Err() == nil {
		id, found := s.repairs.pop()
		if !found {
			select {
			case <-s.repairs.more:
			case <-ctx.Done():
			}
		} else if err := s.repair(ctx, id); err != nil && ctx.Err() == nil {
			slog.Debug("a repair will be tried again", "sandbox", id, "error", err)
			s.spawn(func() {
				if sleep(s.life, retryAfter) {
					s.repairs.add(id)
				}
			})
		}
	}
}
