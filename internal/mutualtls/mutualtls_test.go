package mutualtls

import (
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"
)

func key(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed([]byte(strings.Repeat(string(seed), ed25519.SeedSize)))
}

func party(t *testing.T, own, peer byte) *tls.Config {
	config, err := Decode(Encode(key(own), key(peer).Public().(ed25519.PublicKey)))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// shake gives each side's verdict.
func shake(t *testing.T, client, server *tls.Config) (clientErr, serverErr error) {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	verdict := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = conn.(*tls.Conn).Handshake()
		}
		verdict <- err
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	return tls.Client(conn, client).Handshake(), <-verdict
}

func TestEachSideAcceptsOnlyItsPeer(t *testing.T) {
	if clientErr, serverErr := shake(t, party(t, 'c', 's'), party(t, 's', 'c')); clientErr != nil || serverErr != nil {
		t.Errorf("the right keys gave %v and %v", clientErr, serverErr)
	}
	if _, err := shake(t, party(t, 'x', 's'), party(t, 's', 'c')); !errors.Is(err, ErrStranger) {
		t.Errorf("the server's verdict on another client is %v", err)
	}
	if err, _ := shake(t, party(t, 'c', 's'), party(t, 'x', 'c')); !errors.Is(err, ErrStranger) {
		t.Errorf("the client's verdict on another server is %v", err)
	}
}

func TestACertificateWithoutItsKeyIsRefused(t *testing.T) {
	client, server := party(t, 'c', 's'), party(t, 's', 'c')
	client.Certificates[0].PrivateKey = key('x')
	if _, err := shake(t, client, server); err == nil {
		t.Error("the server accepted it")
	}
	server.Certificates[0].PrivateKey = key('x')
	if err, _ := shake(t, party(t, 'c', 's'), server); err == nil {
		t.Error("the client accepted it")
	}
}

func TestDamagedKeysAreRefused(t *testing.T) {
	for _, text := range []string{"", "abcd", strings.Repeat("z", 128), strings.Repeat("a", 130)} {
		if _, err := Decode(text); err == nil {
			t.Errorf("Decode accepted %q", text)
		}
	}
}
