package session

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/toolserver/toolserver/manager/sandbox"
)

const (
	diskLookEvery = time.Second
	// diskSweepEvery is the safety net for when the free space tells nothing.
	diskSweepEvery = 5 * time.Minute
	// diskSlack is growth that does not count.
	diskSlack sandbox.Bytes = 16 << 20
	// witnesses is how many nodes must agree that the disk is nearly full.
	witnesses = 8
)

// diskGuard stops the sessions that would fill the host's disk. Measuring a
// sandbox walks its files, so it watches the free space, which costs nothing,
// and measures only when that has fallen.
type diskGuard struct {
	*Sessions
	disk sandbox.SharedDisk
	// mostFree is the most that was free since swept.
	mostFree sandbox.Bytes
	swept    time.Time
	// sizes are those of the last sweep, by sandbox id.
	sizes map[string]sandbox.Bytes
}

func (g *diskGuard) run(ctx context.Context) {
	for sleep(ctx, diskLookEvery) {
		links := g.allLinks()
		if !slices.ContainsFunc(links, isLive) {
			continue
		}
		free, known := g.free(ctx, links)
		g.mostFree = max(g.mostFree, free)
		if known && g.mostFree-free >= g.tolerated(free) || time.Since(g.swept) >= diskSweepEvery {
			g.mostFree, g.swept = free, time.Now()
			g.sweep(ctx, slices.DeleteFunc(links, func(link *Link) bool { return !isLive(link) }), known && free < g.Settings.Limits.MinFreeDisk)
		}
	}
}

func isLive(link *Link) bool { return link.Record().State == Live }

// free asks a pooled node, which can be believed, or else any. So that no
// session can have another stopped, a low figure needs several to agree.
func (g *diskGuard) free(ctx context.Context, links []*Link) (free sandbox.Bytes, known bool) {
	asked := slices.DeleteFunc(slices.Clone(links), isLive)
	if len(asked) == 0 {
		asked = links
	}
	first := rand.IntN(len(asked)) //nolint:gosec // It only spreads the questions.
	for i := 0; i < min(len(asked), witnesses) && (!known || free < g.Settings.Limits.MinFreeDisk); i++ {
		quick, cancel := context.WithTimeout(ctx, diskLookEvery)
		if room, err := asked[(first+i)%len(asked)].room(quick); err == nil {
			free, known = max(free, sandbox.Bytes(room.DiskBytes)), true
		}
		cancel()
	}
	return free, known
}

// tolerated is how far the free space may fall between two sweeps.
func (g *diskGuard) tolerated(free sandbox.Bytes) sandbox.Bytes {
	room := free - g.Settings.Limits.MinFreeDisk
	for _, profile := range g.Settings.Profiles {
		if profile.Disk > 0 {
			room = min(room, profile.Disk)
		}
	}
	return max(room/8, diskSlack)
}

func (g *diskGuard) sweep(ctx context.Context, links []*Link, hostFull bool) {
	ctx, cancel := context.WithTimeout(ctx, diskSweepEvery)
	defer cancel()
	sizes := make([]sandbox.Bytes, len(links))
	var measuring errgroup.Group
	measuring.SetLimit(repairWorkers)
	for i, link := range links {
		measuring.Go(func() error {
			sizes[i] = g.judge(ctx, link, hostFull)
			return nil
		})
	}
	_ = measuring.Wait()
	g.sizes = make(map[string]sandbox.Bytes, len(links))
	for i, link := range links {
		if sizes[i] >= 0 {
			g.sizes[link.Record().ID] = sizes[i]
		}
	}
}

// judge measures a session, and stops it if it must. It gives the size, or -1.
func (g *diskGuard) judge(ctx context.Context, link *Link, hostFull bool) sandbox.Bytes {
	record := link.Record()
	size, err := g.disk.DiskUsed(ctx, record.ID)
	if err != nil {
		return -1
	}
	before, measured := g.sizes[record.ID]
	limit := g.Settings.Profiles[record.Profile].Disk
	var reason string
	switch {
	case limit > 0 && size > limit && (record.Overfull == 0 || size > record.Overfull+diskSlack):
		reason = fmt.Sprintf("its files take %v, past its limit of %v (sandbox.disk), so delete some", size, limit)
	case hostFull && measured && size > before+diskSlack:
		reason = fmt.Sprintf("its files grew to %v while the host's disk was nearly full (limits.min_free_disk), so delete some", size)
	default:
		return size
	}
	slog.Warn("stopping a session", "sandbox", record.ID, "reason", reason)
	if err := g.stopLinked(ctx, link, closing{reason: reason, overfull: size}); err != nil {
		slog.Warn("closing a session", "sandbox", record.ID, "error", err)
	}
	return size
}
