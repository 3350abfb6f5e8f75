// Package assets embeds the default settings and other data.
package assets

import "embed"

// Config holds the default settings files, under config/.
//
//go:embed config/*.yml
var Config embed.FS
