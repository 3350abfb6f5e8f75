package nearest

import (
	"slices"
	"testing"
)

func TestNames(t *testing.T) {
	known := []string{"add", "divide", "FileSystemEnv_read_from_file", "FileSystemEnv_write_to_file"}
	for name, want := range map[string]string{
		"devide":                   "divide",
		"ADD":                      "add",
		"read_from_file":           "FileSystemEnv_read_from_file",
		"filesystemenv_write_file": "FileSystemEnv_write_to_file",
	} {
		if got := Names(name, known, 1); !slices.Equal(got, []string{want}) {
			t.Errorf("%s: %q, want %s", name, got, want)
		}
	}
	if got := Names("x", known, 10); len(got) != len(known) {
		t.Errorf("asking for more than there are gave %q", got)
	}
}
