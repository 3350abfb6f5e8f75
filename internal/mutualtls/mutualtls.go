// Package mutualtls secures a connection between two parties that know each
// other's public key, and so need no authority, name or clock.
package mutualtls

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
)

// ErrStranger means that the peer holds another key than the expected one.
var ErrStranger = errors.New("the peer does not hold the expected key")

// Config serves a client and a server alike.
func Config(own ed25519.PrivateKey, peer ed25519.PublicKey) (*tls.Config, error) {
	blank := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, own.Public(), own)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// This skips only the chain. The handshake still proves that the peer holds its certificate's key.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrStranger
			}
			return nil
		},
	}, nil
}

// Encode packs one party's keys as text, for Decode.
func Encode(own ed25519.PrivateKey, peer ed25519.PublicKey) string {
	return hex.EncodeToString(own.Seed()) + hex.EncodeToString(peer)
}

// Decode is Config for keys that Encode packed.
func Decode(text string) (*tls.Config, error) {
	const size = ed25519.SeedSize + ed25519.PublicKeySize
	keys, err := hex.DecodeString(text)
	if err != nil || len(keys) != size {
		return nil, fmt.Errorf("the keys must be %d hex digits", 2*size)
	}
	return Config(ed25519.NewKeyFromSeed(keys[:ed25519.SeedSize]), keys[ed25519.SeedSize:])
}
