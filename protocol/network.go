package protocol

// How a runtime sets up a node that managers reach over a network.
const (
	// NodePort is where the node takes tunnels over TLS.
	NodePort = 31942
	// EnvTunnelKeys turns that port on. It holds the manager's public key, and a
	// key that proves only which sandbox this is.
	EnvTunnelKeys = "TOOLSERVER_TUNNEL_KEYS"
)
