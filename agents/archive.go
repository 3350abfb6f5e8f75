package agents

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/protocol"
)

// The collections of what belongs to a conversation. Their keys start with its UID.
const (
	turnCollection   = "agent_turns"
	figureCollection = "agent_figures"
)

var (
	errUnknown = httpjson.Errorf(http.StatusNotFound, "there is no conversation with this session_id")
	errDeleted = httpjson.Errorf(http.StatusGone, "the conversation was deleted")
)

// address names a conversation. Each tenant has its own set of ids.
type address struct{ tenant, id string }

func (a address) key() string { return a.tenant + "/" + a.id }

var validID = regexp.MustCompile(`^[\w:@-][\w.:@-]{0,127}$`)

// conversation is a stored conversation. Each of its turns is a record of its own.
type conversation struct {
	protocol.Conversation
	// UID differs between two conversations that had the same id.
	UID string `json:"uid"`
	// Attached holds the latest attachments.
	Attached []attached `json:"attached,omitempty"`
}

func (c conversation) address() address { return address{c.Tenant, c.SessionID} }

type attached struct {
	protocol.Attachment
	// Before is the number of the first turn to start after the upload.
	Before int `json:"before"`
}

// attachedSince lists the files that came after the start of that turn.
func (c conversation) attachedSince(turn int) []protocol.Attachment {
	files := []protocol.Attachment{}
	for _, file := range c.Attached {
		if file.Before > turn {
			files = append(files, file.Attachment)
		}
	}
	return files
}

// archive is the stored side of conversations.
type archive struct {
	records       store.Store
	tenants       store.Table[string]
	conversations store.Table[conversation]
	turns         store.Table[turnRecord]
	figures       store.Table[protocol.ModelImage]
	// process names this run of the service in the turns that it holds.
	process string
	// shared says that other processes may use the same store.
	shared bool
}

func newArchive(records store.Store, process string, shared bool) *archive {
	return &archive{
		records:       records,
		tenants:       store.NewTable[string](records, "agent_tenants"),
		conversations: store.NewTable[conversation](records, "agent_conversations"),
		turns:         store.NewTable[turnRecord](records, turnCollection),
		figures:       store.NewTable[protocol.ModelImage](records, figureCollection),
		process:       process,
		shared:        shared,
	}
}

func (a *archive) ping(ctx context.Context) error {
	_, err := a.tenants.List(ctx, store.Query{Limit: 1})
	return err
}

// locate says which conversation the caller means by id: its own, else one
// that it may see, else a new one of its own. An empty id asks for a new one.
func (a *archive) locate(ctx context.Context, id string) (address, error) {
	caller := auth.From(ctx)
	own := address{caller.Tenant, cmp.Or(id, strings.ToLower(rand.Text()))}
	if !validID.MatchString(own.id) {
		return own, httpjson.Invalid("session_id", "value_error", "expected up to 128 letters, digits and ._:@- that don't start with a dot")
	}
	if id == "" || !caller.Operator {
		return own, nil
	}
	tenants, err := a.tenants.List(ctx, store.Query{})
	if err != nil {
		return own, err
	}
	others := slices.DeleteFunc(tenants, func(tenant string) bool { return tenant == own.tenant })
	if len(others) == 0 {
		return own, nil
	}
	for _, tenant := range append([]string{own.tenant}, others...) {
		at := address{tenant, id}
		if _, err := a.conversations.Get(ctx, at.key()); !errors.Is(err, store.ErrNotFound) {
			return at, err
		}
	}
	return own, nil
}

// find returns a conversation that exists and that the caller may see.
func (a *archive) find(ctx context.Context, id string) (conversation, error) {
	at, err := a.locate(ctx, id)
	if err != nil {
		return conversation{}, err
	}
	found, err := a.conversations.Get(ctx, at.key())
	if errors.Is(err, store.ErrNotFound) {
		return found, errUnknown
	}
	return found, err
}

// ensure returns the conversation at an address, and makes it if there is none.
func (a *archive) ensure(ctx context.Context, at address, title string) (conversation, error) {
	found, err := a.conversations.Get(ctx, at.key())
	if !errors.Is(err, store.ErrNotFound) {
		return found, err
	}
	if _, err := a.tenants.GetOrCreate(ctx, at.tenant, at.tenant); err != nil {
		return found, err
	}
	now := time.Now().UTC()
	return a.conversations.GetOrCreate(ctx, at.key(), conversation{
		Conversation: protocol.Conversation{SessionID: at.id, Tenant: at.tenant, Title: title, CreatedAt: now, UpdatedAt: now},
		UID:          rand.Text(),
	})
}

// change updates a conversation, unless it has been deleted.
func (a *archive) change(ctx context.Context, c conversation, change func(*conversation)) (conversation, error) {
	changed, err := a.conversations.Update(ctx, c.address().key(), func(stored *conversation) error {
		if stored.UID != c.UID {
			return store.ErrNotFound
		}
		change(stored)
		return nil
	})
	if errors.Is(err, store.ErrNotFound) {
		err = errDeleted
	}
	return changed, err
}

// list returns what the caller may see, the most recent first.
func (a *archive) list(ctx context.Context) ([]conversation, error) {
	var query store.Query
	if caller := auth.From(ctx); !caller.Operator {
		query.Prefix = address{tenant: caller.Tenant}.key()
	}
	all, err := a.conversations.List(ctx, query)
	slices.SortStableFunc(all, func(a, b conversation) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	return all, err
}

func turnKey(c conversation, number int) string { return fmt.Sprintf("%s/%010d", c.UID, number) }

func figureKey(c conversation, id string) string { return c.UID + "/" + id }

// latest returns the last turns, the newest first.
func (a *archive) latest(ctx context.Context, c conversation, count int) ([]turnRecord, error) {
	return a.turns.List(ctx, store.Query{Prefix: c.UID + "/", Reverse: true, Limit: count})
}

// last returns the newest turn, whose number is 0 if there is none.
func (a *archive) last(ctx context.Context, c conversation) (turnRecord, error) {
	turns, err := a.latest(ctx, c, 1)
	if len(turns) == 0 {
		return turnRecord{}, err
	}
	return turns[0], err
}

// erase goes from the newest turn to the conversation itself, so that what a
// crash leaves is still whole, and can be deleted again.
func (a *archive) erase(ctx context.Context, c conversation) error {
	for _, collection := range []string{turnCollection, figureCollection} {
		for {
			docs, err := a.records.List(ctx, collection, store.Query{Prefix: c.UID + "/", Reverse: true, Limit: 16})
			if err != nil {
				return err
			}
			if len(docs) == 0 {
				break
			}
			for _, doc := range docs {
				if err := a.records.Delete(ctx, collection, doc.Key, doc.Rev); err != nil && !errors.Is(err, store.ErrConflict) {
					return err
				}
			}
		}
	}
	return a.conversations.DeleteIf(ctx, c.address().key(), func(stored conversation) bool { return stored.UID == c.UID })
}
