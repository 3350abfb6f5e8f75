package session

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/protocol"
)

// snapshotTimeout allows for copying a whole disk quota.
const snapshotTimeout = 30 * time.Minute

// snapshotRecord is written before its image is made, and deleted after that is.
type snapshotRecord struct {
	protocol.Snapshot
	ID string `json:"id"`
	// Manager is the one that is making or deleting it. It is empty in a snapshot that can be used.
	Manager string `json:"manager,omitempty"`
}

func (r snapshotRecord) key() string { return nameKey(r.Tenant, r.Name) }

// Snapshot saves the caller's session under a name. The session stays as it was.
func (s *Sessions) Snapshot(ctx context.Context, caller auth.Caller, nodeID, name string) (protocol.Snapshot, error) {
	source, err := s.Get(ctx, caller, nodeID)
	if err == nil {
		err = checkName("snapshot", name)
	}
	if err == nil {
		err = s.admitSnapshot(ctx, source.Tenant)
	}
	if err != nil {
		return protocol.Snapshot{}, unavailable(err)
	}
	record := snapshotRecord{
		Snapshot: protocol.Snapshot{Name: name, Tenant: source.Tenant, Profile: source.Profile, CreatedAt: time.Now().UTC()},
		ID:       IDOf(newNodeID()), Manager: s.me,
	}
	unlock, _ := s.locks.try(record.ID)
	defer unlock()
	if err := s.snapshots.Create(s.life, record.key(), record); errors.Is(err, store.ErrConflict) {
		return protocol.Snapshot{}, httpjson.Errorf(http.StatusConflict, "a snapshot named %s exists: delete it, or choose another name", name)
	} else if err != nil {
		return protocol.Snapshot{}, unavailable(err)
	}
	if err = s.takeSnapshot(source.ID, record.ID); err == nil {
		err = s.passSnapshot(s.life, record, "")
	}
	if err != nil {
		if s.removeSnapshot(s.life, record) == nil {
			// The name is free again. An image that the engine finishes late goes as a failed fork's would.
			s.abandon(Record{ID: record.ID, Snapshot: record.ID, State: Creating})
		}
		return protocol.Snapshot{}, unavailable(err)
	}
	return record.Snapshot, nil
}

func (s *Sessions) admitSnapshot(ctx context.Context, tenant string) error {
	held, err := s.snapshots.List(ctx, store.Query{Prefix: nameKey(tenant, "")})
	if err == nil && len(held) >= s.Settings.Limits.SnapshotsPerTenant {
		return httpjson.Errorf(http.StatusTooManyRequests, "the tenant %s has %d snapshots, which is its limit (limits.snapshots_per_tenant): delete one", tenant, len(held))
	}
	return err
}

func (s *Sessions) takeSnapshot(sandboxID, snapshotID string) error {
	ctx, cancel := context.WithTimeout(s.life, snapshotTimeout)
	defer cancel()
	if err := s.Runtime.Snapshot(ctx, sandboxID, snapshotID); err != nil {
		return fmt.Errorf("copying the session's files: %w", err)
	}
	return nil
}

// passSnapshot sets who is working on a snapshot, if it is still as seen.
func (s *Sessions) passSnapshot(ctx context.Context, seen snapshotRecord, manager string) error {
	_, err := s.snapshots.Update(ctx, seen.key(), func(record *snapshotRecord) error {
		if record.ID != seen.ID || record.Manager != seen.Manager {
			return errMoved
		}
		record.Manager = manager
		return nil
	})
	return err
}

func (s *Sessions) removeSnapshot(ctx context.Context, seen snapshotRecord) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := s.passSnapshot(ctx, seen, s.me); err != nil {
		return err
	}
	if err := s.Runtime.DeleteSnapshot(ctx, seen.ID); err != nil {
		return err
	}
	return s.snapshots.DeleteIf(ctx, seen.key(), func(record snapshotRecord) bool { return record.ID == seen.ID })
}

// findSnapshot takes a name of the caller's own tenant, or TENANT/NAME.
func (s *Sessions) findSnapshot(ctx context.Context, caller auth.Caller, name string) (snapshotRecord, error) {
	key := name
	if !strings.Contains(name, "/") {
		key = nameKey(caller.Tenant, name)
	}
	record, err := s.snapshots.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) || err == nil && (record.Manager != "" || !caller.Sees(record.Tenant)) {
		return record, httpjson.Errorf(http.StatusNotFound, "there is no snapshot named %.130q", name)
	}
	return record, unavailable(err)
}

// DeleteSnapshot deletes a snapshot. Sessions that started from it go on.
func (s *Sessions) DeleteSnapshot(ctx context.Context, caller auth.Caller, name string) (protocol.Snapshot, error) {
	record, err := s.findSnapshot(ctx, caller, name)
	if err != nil {
		return protocol.Snapshot{}, err
	}
	unlock, err := s.locks.lock(ctx, record.ID)
	if err != nil {
		return protocol.Snapshot{}, err
	}
	defer unlock()
	return record.Snapshot, unavailable(s.removeSnapshot(s.life, record))
}

// Snapshots lists those that the caller may see.
func (s *Sessions) Snapshots(ctx context.Context, caller auth.Caller) ([]protocol.Snapshot, error) {
	records, err := s.snapshots.List(ctx, store.Query{})
	visible := []protocol.Snapshot{}
	for _, record := range records {
		if record.Manager == "" && caller.Sees(record.Tenant) {
			visible = append(visible, record.Snapshot)
		}
	}
	return visible, unavailable(err)
}

// sweepSnapshots removes those that were left half made or half deleted.
func (s *Sessions) sweepSnapshots(ctx context.Context) error {
	records, err := s.snapshots.List(ctx, store.Query{})
	for _, record := range records {
		if record.Manager == "" || s.isOtherLiveManager(ctx, record.Manager) {
			continue
		}
		if unlock, _ := s.locks.try(record.ID); unlock != nil {
			if failure := s.removeSnapshot(ctx, record); !errors.Is(failure, errMoved) {
				err = errors.Join(err, failure)
			}
			unlock()
		}
	}
	return err
}
