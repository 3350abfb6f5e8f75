// Package nearest suggests what a mistyped name was meant to be.
package nearest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxCompared keeps a huge name from costing time.
const maxCompared = 128

// Names returns up to n of known, the most like name first.
func Names(name string, known []string, n int) []string {
	name = strings.ToLower(name[:min(len(name), maxCompared)])
	distance := make(map[string]int, len(known))
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		// A name that lacks only its prefix is closer than its length suggests.
		if name != "" && strings.Contains(lower, name) {
			distance[candidate] = min(len(lower)-len(name), 1)
			continue
		}
		distance[candidate] = levenshtein.ComputeDistance(name, lower)
	}
	sorted := slices.Clone(known)
	slices.SortFunc(sorted, func(a, b string) int {
		return cmp.Or(distance[a]-distance[b], cmp.Compare(a, b))
	})
	return sorted[:min(n, len(sorted))]
}
