package agents

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/protocol"
)

const (
	noticeReplaced = "[The earlier sandbox was deleted. This is a new one, without its files.]\n"
	// createGrace lets a sandbox that is on its way be recorded after a stop, and not left behind.
	createGrace = 5 * time.Second
)

// sandbox is a conversation's session at the manager, for one turn or upload.
type sandbox struct {
	manager *client.Client
	archive *archive

	mu           sync.Mutex
	conversation conversation
}

func (s *service) sandboxOf(ctx context.Context, c conversation) *sandbox {
	return &sandbox{manager: s.managerFor(ctx), archive: s.archive, conversation: c}
}

// refusedCall is a refusal of one call by a sandbox that exists.
type refusedCall struct {
	detail string
	cause  error
}

func (r *refusedCall) Error() string { return r.detail }
func (r *refusedCall) Unwrap() error { return r.cause }

func (b *sandbox) nodeID() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.conversation.NodeID
}

// use runs work in the sandbox, which it makes, resumes or replaces as needed.
// The notice tells the model of a replacement.
func (b *sandbox) use(ctx context.Context, work func(context.Context, *client.Session) error) (notice string, err error) {
	session, _, err := b.session(ctx, "")
	if err != nil {
		return "", err
	}
	// Only a refusal of the first request shows that nothing has run.
	var replies atomic.Int32
	err = work(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { replies.Add(1) }}), session)
	if replies.Load() == 1 && (isGone(err) || isClosed(err)) {
		if isClosed(err) {
			err = session.Reconnect(ctx)
		}
		if isGone(err) {
			var made bool
			if session, made, err = b.session(ctx, session.ID); made {
				notice = noticeReplaced
			}
		}
		if err != nil {
			return "", err
		}
		err = work(ctx, session)
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status != http.StatusUnauthorized {
		// The id is a secret of sorts, and the detail goes to a provider.
		err = &refusedCall{strings.ReplaceAll(refusal.Detail, session.ID, "this sandbox"), err}
	}
	return notice, err
}

// session returns the conversation's session, and makes one if it has none but gone.
func (b *sandbox) session(ctx context.Context, gone string) (session *client.Session, made bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if id := b.conversation.NodeID; id != "" && id != gone {
		return b.manager.Session(id), false, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createGrace, cancel) })()
	session, err = b.manager.Create(lasting, protocol.SessionRequest{Labels: map[string]string{"conversation": b.conversation.SessionID}})
	if err != nil {
		return nil, false, err
	}
	// An upload may have made one meanwhile.
	stored, err := b.archive.change(lasting, b.conversation, func(c *conversation) {
		if c.NodeID == "" || c.NodeID == gone {
			c.NodeID = session.ID
		}
	})
	if err != nil || stored.NodeID != session.ID {
		if err := session.Release(lasting); err != nil {
			slog.Warn("releasing a spare sandbox", "error", err)
		}
	}
	if err != nil {
		return nil, false, err
	}
	b.conversation = stored
	return b.manager.Session(stored.NodeID), true, nil
}

func isGone(err error) bool { return refusedWith(err, http.StatusForbidden, "invalid node_id") }

func isClosed(err error) bool {
	return refusedWith(err, http.StatusServiceUnavailable, "node is not running")
}

func refusedWith(err error, status int, detail string) bool {
	refusal, ok := errors.AsType[*client.Error](err)
	return ok && refusal.Status == status && strings.HasPrefix(refusal.Detail, detail)
}
