package protocol

import "time"

// A request names its session by this cookie or header, or by a path that
// starts with /sessions/{node_id}.
const (
	CookieNodeID = "node_id"
	HeaderNodeID = "X-Node-Id"
)

// SessionRequest is the optional body of /get_cookie.
type SessionRequest struct {
	Profile  string            `json:"profile,omitempty"`
	Snapshot string            `json:"snapshot,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Egress narrows what the session may reach.
	Egress EgressRules `json:"egress,omitzero"`
}

// NewSession is the answer of /get_cookie and /fork_session.
type NewSession struct {
	Message string `json:"message"`
	Version string `json:"version"`
	NodeID  string `json:"node_id"`
}

// The states that a session shows.
const (
	StateLive   = "live"
	StateClosed = "closed"
)

// Session describes a session.
type Session struct {
	NodeID  string `json:"node_id"`
	Tenant  string `json:"tenant"`
	Profile string `json:"profile"`
	// Name is set on the default and the named sessions of MCP.
	Name   string            `json:"name,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	State  string            `json:"state"`
	// Reason says why a closed session is closed.
	Reason string `json:"reason,omitempty"`
	// Resumes says that a closed session starts again on its next call.
	Resumes   bool      `json:"resumes,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ClosedAt  time.Time `json:"closed_at,omitzero"`
	// MemoryBytes is what a live session uses, when the request asks with ?memory=true.
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
}

// SessionList is the answer of GET /sessions and /prune.
type SessionList struct {
	Sessions []Session `json:"sessions"`
}

// PruneRequest is the body of /prune, which lists the sessions that have been
// closed for Days, and releases those of them that Release names.
type PruneRequest struct {
	Days    float64  `json:"days"`
	Release []string `json:"release,omitempty"`
}

// Profile is a kind of sandbox that a caller may ask for.
type Profile struct {
	Name        string  `json:"name"`
	Image       string  `json:"image"`
	MemoryBytes int64   `json:"memory_bytes"`
	CPUs        float64 `json:"cpus"`
	PoolSize    int     `json:"pool_size"`
	// Pooled is how many warm sandboxes this manager holds now.
	Pooled int `json:"pooled"`
}

// ProfileList is the answer of GET /profiles.
type ProfileList struct {
	Profiles []Profile `json:"profiles"`
}

// SnapshotRequest is the body of POST /snapshots.
type SnapshotRequest struct {
	Name string `json:"name"`
}

// Snapshot is a session's files and installed packages, saved under a name.
type Snapshot struct {
	Name      string    `json:"name"`
	Tenant    string    `json:"tenant"`
	Profile   string    `json:"profile"`
	CreatedAt time.Time `json:"created_at"`
}

// SnapshotList is the answer of GET /snapshots.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
}

// Preview is the answer of POST /previews, whose body sets only Port.
type Preview struct {
	Port int    `json:"port"`
	URL  string `json:"url,omitempty"`
}

// UpgradeTCP is the Upgrade header of GET /forward?port=N, after whose 101 the
// connection carries the bytes of that port in the sandbox.
const UpgradeTCP = "tcp"
