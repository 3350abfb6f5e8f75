//go:build !embednode

package nodebinary

import "embed"

var embedded embed.FS
