package egress

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
)

// loadCAs gives the files' certificates as PEM, and a client configuration that
// trusts them too.
func loadCAs(paths []string) ([]byte, *tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	var extra []byte
	for _, path := range paths {
		certificates, err := readCertificates(strings.TrimSpace(path))
		if err != nil {
			return nil, nil, err
		}
		extra = append(extra, certificates...)
	}
	if extra == nil {
		return nil, config, nil
	}
	var err error
	if config.RootCAs, err = x509.SystemCertPool(); err != nil {
		return nil, nil, err
	}
	config.RootCAs.AppendCertsFromPEM(extra)
	return extra, config, nil
}

// readCertificates leaves out all else, since sandboxes get the result and a
// proxy's CA file often holds its private key as well.
func readCertificates(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var certificates []byte
	for block, rest := pem.Decode(bytes.ReplaceAll(content, []byte("\ufeff"), nil)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
	}
	if certificates == nil {
		return nil, fmt.Errorf("%s holds no PEM certificate; convert a DER file with: openssl x509 -inform der -in FILE", path)
	}
	return certificates, nil
}
