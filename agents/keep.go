package agents

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/toolserver/toolserver/protocol"
)

const (
	// A turn that ends before firstCheckpoint is written only once.
	firstCheckpoint = 100 * time.Millisecond
	checkpointEvery = time.Second
	renewEvery      = leaseFor / 6
	// giveUpAfter leaves time to stop the tools before another process may take over.
	giveUpAfter = leaseFor * 2 / 3
)

// keep stores the turn's progress beside the loop, so that a crash loses little
// and the loop never waits for the disk.
func (t *turn) keep(ctx context.Context) (stop func()) {
	ctx = context.WithoutCancel(ctx)
	ended, kept := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(kept)
		t.touch(ctx)
		k := keeper{turn: t, steps: -1, savedAt: t.started}
		if t.archive.shared {
			k.expiry = time.AfterFunc(giveUpAfter, func() { t.stop(errInterrupted) })
			defer k.expiry.Stop()
		}
		for wait := firstCheckpoint; ; wait = checkpointEvery {
			select {
			case <-ended:
				return
			case <-time.After(wait):
			}
			if err := k.checkpoint(ctx); errors.Is(err, errInterrupted) {
				t.stop(err)
			} else if err != nil {
				slog.Warn("storing a running turn", "error", err)
			}
		}
	}()
	return func() {
		close(ended)
		<-kept
	}
}

// touch moves the conversation to the top of the list.
func (t *turn) touch(ctx context.Context) {
	if !t.stale {
		return
	}
	_, err := t.archive.change(ctx, t.conversation, func(c *conversation) {
		c.Title, c.UpdatedAt = cmp.Or(c.Title, titleOf(t.message)), t.started.UTC()
	})
	if errors.Is(err, errDeleted) {
		t.stop(err)
	} else if err != nil {
		slog.Warn("dating a conversation", "error", err)
	}
}

type keeper struct {
	*turn
	// steps is the length of the trace as last saved.
	steps   int
	savedAt time.Time
	// expiry ends a turn whose lease cannot be renewed. It is nil on an embedded store.
	expiry *time.Timer
}

func (k *keeper) checkpoint(ctx context.Context) error {
	record := k.snapshot()
	if record.State != protocol.TurnRunning {
		return nil
	}
	if now := time.Now(); len(record.Trace) != k.steps || now.Sub(k.savedAt) > renewEvery {
		if err := k.archive.save(ctx, k.conversation, record); err != nil {
			return err
		}
		k.steps, k.savedAt = len(record.Trace), now
		if k.expiry != nil {
			k.expiry.Reset(giveUpAfter - time.Since(now))
		}
	}
	if !k.archive.shared {
		return nil
	}
	stored, err := k.archive.turns.Get(ctx, turnKey(k.conversation, record.Number))
	if stored.StopAsked {
		k.stop(errStopped)
	}
	return err
}
