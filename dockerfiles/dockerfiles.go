// Package dockerfiles embeds the sandbox image's recipe, so that a binary can build it with
// no checkout.
package dockerfiles

import "embed"

// Files holds the image's build context, under sandbox/.
//
//go:embed sandbox
var Files embed.FS

// Bootstrap is the script that makes a base image where no registry answers.
//
//go:embed bootstrap.sh
var Bootstrap string
