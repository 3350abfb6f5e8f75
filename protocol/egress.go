package protocol

// EgressRules is what a session asks for. It only narrows what the operator
// and the profile allow.
type EgressRules struct {
	// Enabled, when false, cuts the session off from the network.
	Enabled *bool `json:"enabled,omitempty" yaml:"enabled"`
	// Allow, when set, is all that the session may reach: names, wildcards
	// (*.example.com), addresses and CIDR ranges.
	Allow []string `json:"allow,omitempty" yaml:"allow"`
	// Deny takes the same, and wins.
	Deny []string `json:"deny,omitempty" yaml:"deny"`
}

// EgressErrorHeader marks a reply as the egress proxy's own, and says why the
// request went no further.
const EgressErrorHeader = "X-Egress-Error"
