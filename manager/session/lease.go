package session

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/toolserver/toolserver/internal/store"
)

const (
	beatEvery = 2 * time.Second
	// missedBeats is how many a manager may miss before it counts as gone.
	missedBeats = 5
)

// lease says that a manager is alive. Others watch Beat change, and so need no common clock.
type lease struct {
	Manager string `json:"manager"`
	Beat    int    `json:"beat"`
}

// alone reports whether the store's file lock already rules out other managers.
func (s *Sessions) alone() bool { return s.Settings.Store.Embedded() && !s.Settings.Store.Shared }

// isOtherLiveManager says yes when in doubt, which leaves that manager's things alone.
func (s *Sessions) isOtherLiveManager(ctx context.Context, manager string) bool {
	if manager == "" || manager == s.me || s.alone() {
		return false
	}
	_, err := s.leases.Get(ctx, manager)
	return !errors.Is(err, store.ErrNotFound)
}

func (s *Sessions) renewLease(ctx context.Context) error {
	if s.alone() {
		return nil
	}
	_, err := s.leases.Upsert(ctx, s.me, func(mine *lease) error {
		*mine = lease{s.me, mine.Beat + 1}
		return nil
	})
	return err
}

func (s *Sessions) dropLease(ctx context.Context) {
	if s.alone() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), beatEvery)
	defer cancel()
	_ = s.leases.Delete(ctx, s.me)
}

// sighting is another manager's lease, and how many rounds it has stood still.
type sighting struct{ beat, rounds int }

func (s *Sessions) keepLease(ctx context.Context) {
	var seen map[string]sighting
	for !s.alone() && sleep(ctx, beatEvery) {
		now, err := s.beat(ctx, seen)
		if wasDown := s.storeDown.Swap(err != nil); err != nil && !wasDown && ctx.Err() == nil {
			slog.Warn("the store does not answer; calls on live sessions go on", "error", err)
		}
		for manager := range seen {
			if _, alive := now[manager]; !alive {
				s.repairs.addAll()
			}
		}
		// After an outage the count starts afresh, since nobody could beat.
		seen = now
	}
}

func (s *Sessions) beat(ctx context.Context, seen map[string]sighting) (map[string]sighting, error) {
	if err := s.renewLease(ctx); err != nil {
		return nil, err
	}
	leases, err := s.leases.List(ctx, store.Query{})
	if err != nil {
		return nil, err
	}
	now := map[string]sighting{}
	for _, other := range leases {
		last := seen[other.Manager]
		switch {
		case last.beat != other.Beat:
			now[other.Manager] = sighting{beat: other.Beat}
		case last.rounds < missedBeats:
			now[other.Manager] = sighting{last.beat, last.rounds + 1}
		default:
			slog.Info("another manager is gone, and its sessions will be adopted")
			if err := s.leases.DeleteIf(ctx, other.Manager, func(stored lease) bool { return stored == other }); err != nil {
				return nil, err
			}
		}
	}
	return now, nil
}
