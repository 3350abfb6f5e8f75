// Package sandbox says what the manager needs of a place that runs sandboxes.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/docker/go-units"
	"go.yaml.in/yaml/v3"
)

// ErrGone means that the runtime has neither the sandbox nor its files.
var ErrGone = errors.New("the sandbox does not exist")

// Runtime runs one deployment's sandboxes, and never touches another's. Stop
// and Remove succeed when there is nothing left to do.
type Runtime interface {
	// Create makes a sandbox and starts it. After a failure the caller removes it.
	Create(ctx context.Context, spec Spec) error
	// Start runs a stopped sandbox again, with its files.
	Start(ctx context.Context, spec Spec) error
	// Dial opens a connection for a tunnel. It waits for a node that is
	// starting, and fails as soon as that cannot succeed.
	Dial(ctx context.Context, spec Spec) (net.Conn, error)
	// Stop ends a sandbox's processes and keeps its files.
	Stop(ctx context.Context, id string) error
	// Remove deletes a sandbox and its files.
	Remove(ctx context.Context, id string) error
	// Inspect gives a sandbox's state now, or ErrGone.
	Inspect(ctx context.Context, id string) (Status, error)
	// Log gives the last lines that the node printed, if any.
	Log(ctx context.Context, id string) string
	// List tells, by id, whether each sandbox is running.
	List(ctx context.Context) (map[string]bool, error)
	// Watch calls changed with the id of each sandbox that stops or vanishes,
	// and with "" when anything may have changed: once it is watching, and
	// when an image changes. It returns when ctx ends or the stream breaks.
	Watch(ctx context.Context, changed func(id string)) error
	// ImageID changes when a new sandbox of the profile would differ from an older one.
	ImageID(ctx context.Context, profile Profile) (string, error)
	// Snapshot saves a sandbox's files under an id, and leaves it as it was.
	Snapshot(ctx context.Context, sandboxID, snapshotID string) error
	// DeleteSnapshot does no harm to the sandboxes that started from it.
	DeleteSnapshot(ctx context.Context, snapshotID string) error
	Close() error
}

// SharedDisk is a Runtime whose sandboxes keep their files on one disk, which
// any of them could fill.
type SharedDisk interface {
	// DiskUsed measures what a sandbox has written, without asking its node.
	DiskUsed(ctx context.Context, id string) (Bytes, error)
}

// Spec says which sandbox to make.
type Spec struct {
	// ID is lower-case hex, and no secret.
	ID      string
	Profile Profile
	// Snapshot, if set, is the id of the snapshot to start from.
	Snapshot string
}

// Status is a sandbox's state.
type Status struct {
	Running bool
	// Paused is a running sandbox that cannot answer for now, as during a snapshot.
	Paused bool
	// Crashed is a stopped sandbox whose node did not end because it was asked to.
	Crashed bool
}

// Profile is a kind of sandbox, as manager.yml gives it.
type Profile struct {
	Image     string            `yaml:"image"`
	Memory    Bytes             `yaml:"memory" min:"0"`
	CPUs      float64           `yaml:"cpus" min:"0"`
	Processes int64             `yaml:"processes" min:"0"`
	Disk      Bytes             `yaml:"disk" min:"0"`
	GPUs      int               `yaml:"gpus" min:"0"`
	Env       map[string]string `yaml:"env"`
	// Mounts are SOURCE:TARGET[:ro], where the source is a volume or a folder of the host.
	Mounts []string `yaml:"mounts"`
	// RuntimeClass is Docker's runtime or Kubernetes' runtimeClassName, such as gVisor's.
	RuntimeClass string `yaml:"runtime_class"`
	// Network and Privileged weaken the isolation, and need node.allow_unsafe.
	Network      string            `yaml:"network"`
	Privileged   bool              `yaml:"privileged"`
	NodeSelector map[string]string `yaml:"node_selector"`
	Devices      []DeviceRequest   `yaml:"device_requests"`
}

// DeviceRequest asks Docker for devices, such as certain GPUs.
type DeviceRequest struct {
	Driver       string            `yaml:"driver"`
	Count        int               `yaml:"count"`
	DeviceIDs    []string          `yaml:"device_ids"`
	Capabilities [][]string        `yaml:"capabilities"`
	Options      map[string]string `yaml:"options"`
}

// Bytes is a size that a settings file gives as 512m, 4g or a plain number.
type Bytes int64

// UnmarshalYAML reads binary units, as Docker does.
func (b *Bytes) UnmarshalYAML(node *yaml.Node) error {
	// Kubernetes writes 4Gi for Docker's 4g.
	size, err := units.RAMInBytes(strings.TrimSuffix(node.Value, "i"))
	if err != nil {
		return fmt.Errorf("line %d: %q is not a size such as 512m or 4g", node.Line, node.Value)
	}
	*b = Bytes(size)
	return nil
}

func (b Bytes) String() string { return units.BytesSize(float64(b)) }
