package session

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/manager/sandbox"
	"github.com/toolserver/toolserver/protocol"
)

var errNoRoom = errors.New("the host is nearly full")

func (l *Link) room(ctx context.Context) (protocol.Room, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return ask[protocol.Room](ctx, l, http.MethodGet, protocol.RoomPath, nil)
}

// checkRoom refuses a new session on a host that is nearly full. It asks the
// new sandbox, whose node can be believed, since nobody has run code beside it.
func (s *Sessions) checkRoom(ctx context.Context, unused *Link) error {
	limits := s.Settings.Limits
	// A cluster's scheduler finds a machine that has room.
	if _, oneHost := s.Runtime.(sandbox.SharedDisk); !oneHost || limits.MinFreeMemory == 0 && limits.MinFreeDisk == 0 {
		return nil
	}
	room, err := unused.room(ctx)
	if err != nil {
		return fmt.Errorf("asking a new node how full its host is: %w", err)
	}
	refusal := &httpjson.Error{Status: http.StatusServiceUnavailable, RetryAfter: 30}
	// Under gVisor a sandbox sees its own limit, and nothing of the host's memory.
	seesHost := sandbox.Bytes(room.TotalMemoryBytes)>>20 != s.Settings.Profiles[unused.Record().Profile].Memory>>20
	switch memory, disk := sandbox.Bytes(room.MemoryBytes), sandbox.Bytes(room.DiskBytes); {
	case seesHost && memory < limits.MinFreeMemory:
		refusal.Message = fmt.Sprintf("the host has %v of memory free, and keeps %v (limits.min_free_memory): close some sessions, which keeps their files",
			memory, limits.MinFreeMemory)
	case disk < limits.MinFreeDisk:
		refusal.Message = fmt.Sprintf("the host has %v of disk free, and keeps %v (limits.min_free_disk): release old sessions with `toolserver prune`, or delete snapshots",
			disk, limits.MinFreeDisk)
	default:
		return nil
	}
	return fmt.Errorf("%w: %w", errNoRoom, refusal)
}
