//go:build !linux

package node

import "syscall"

func boundSilence(string, string, syscall.RawConn) error { return nil }
