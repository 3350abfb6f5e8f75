package tunnel

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"
)

const (
	// A yamux frame starts with its version, type, flags, stream and length.
	headerBytes = 12
	typeData    = 0
	// A crumb is a frame below crumbBytes, which costs more to keep than its data.
	crumbBytes = 64
)

var errCrumbs = errors.New("the peer sent too many tiny frames that nobody reads")

// meter closes two gaps in yamux's bounds on what a peer can make us hold. A
// reset frees a stream's place there while we still work on what it sent. And a
// window counts bytes, where each unread frame costs about 30 more.
type meter struct {
	net.Conn
	// header and payload are what has come of a frame's start, and what is to come of its data.
	header  []byte
	payload int

	mu sync.Mutex
	// streams holds those that we have not closed.
	streams                map[uint32]*usage
	accepted, crumbs       int
	maxAccepted, maxCrumbs int
}

type usage struct {
	accepted bool
	crumbs   int
}

// newMeter allows two windows of one-byte frames, which take about 16 MB in the manager.
func newMeter(conn net.Conn, maxAccepted, window int) *meter {
	return &meter{Conn: conn, streams: map[uint32]*usage{}, maxAccepted: maxAccepted, maxCrumbs: 2 * window}
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		skipped := min(m.payload, len(rest))
		m.payload, rest = m.payload-skipped, rest[skipped:]
		taken := min(headerBytes-len(m.header), len(rest))
		m.header, rest = append(m.header, rest[:taken]...), rest[taken:]
		if len(m.header) < headerBytes {
			break
		}
		if m.header[1] == typeData {
			m.payload = int(binary.BigEndian.Uint32(m.header[8:]))
		}
		if 0 < m.payload && m.payload < crumbBytes && !m.addCrumb(binary.BigEndian.Uint32(m.header[4:])) {
			return 0, errCrumbs
		}
		m.header = m.header[:0]
	}
	return n, err
}

func (m *meter) addCrumb(id uint32) (fits bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if used := m.streams[id]; used != nil {
		used.crumbs++
		m.crumbs++
	}
	return m.crumbs <= m.maxCrumbs
}

// open reports false for a stream of the peer's that is one too many, or whose id is still in use.
func (m *meter) open(id uint32, accepted bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if accepted {
		if m.accepted == m.maxAccepted || m.streams[id] != nil {
			return false
		}
		m.accepted++
	}
	m.streams[id] = &usage{accepted: accepted}
	return true
}

// read notes one Read of a stream, which takes one frame at most.
func (m *meter) read(id uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if used := m.streams[id]; used != nil && used.crumbs > 0 {
		used.crumbs--
		m.crumbs--
	}
}

func (m *meter) close(id uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	used := m.streams[id]
	delete(m.streams, id)
	if m.crumbs -= used.crumbs; used.accepted {
		m.accepted--
	}
}
