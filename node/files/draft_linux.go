package files

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// createUnnamed fails on file systems without O_TMPFILE, such as NFS and gVisor's.
func createUnnamed(folder string) (*os.File, error) {
	return os.OpenFile(folder, os.O_RDWR|unix.O_TMPFILE, 0o666)
}

func giveName(file *os.File, name string) error {
	return unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(int(file.Fd())), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
}
