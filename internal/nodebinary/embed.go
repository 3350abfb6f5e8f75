//go:build embednode

package nodebinary

import "embed"

// A release fills the folder before it builds; see .goreleaser.yml.
//
//go:embed embedded
var embedded embed.FS
