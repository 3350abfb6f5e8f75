// Package trust makes a sandbox's programs trust the operator's certificate
// authorities.
package trust

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// imageBundles is where Debian, Red Hat, SUSE and Alpine keep their authorities.
var imageBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// bundleVariables each name a file of all the authorities that some program trusts.
var bundleVariables = []string{
	"SSL_CERT_FILE", // OpenSSL, Go, Ruby, uv
	"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
	"CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// Install adds extraCAs, which is PEM and may be empty, to what the node and its
// children trust. An image with no authorities of its own gets Mozilla's. Call
// it once, before the first child and the first TLS connection.
func Install(extraCAs []byte) error { return install("/", extraCAs) }

func install(root string, extraCAs []byte) error {
	own := imageBundle(root)
	if own != "" && len(extraCAs) == 0 {
		return nil
	}
	authorities, err := readBundle(own)
	if err != nil {
		return err
	}
	authorities = slices.Concat(authorities, []byte("\n"), extraCAs)
	path := filepath.Join(root, "etc/toolserver/ca-bundle.pem")
	if write(path, authorities) != nil {
		// The image's root is read-only.
		path = filepath.Join(os.TempDir(), "toolserver-trust/ca-bundle.pem")
		if err := write(path, authorities); err != nil {
			return fmt.Errorf("saving the certificate authorities: %w", err)
		}
	}
	if len(extraCAs) == 0 {
		return os.Setenv("SSL_CERT_FILE", path)
	}
	for _, name := range bundleVariables {
		err = errors.Join(err, os.Setenv(name, path))
	}
	// Chromium takes authorities only from a policy. Without it,
	// WebEnv says that it could not render the page.
	_ = write(filepath.Join(root, "etc/chromium/policies/managed/toolserver.json"), chromiumPolicy(extraCAs))
	return errors.Join(err, configureApt(path), configureWget(root, path))
}

func imageBundle(root string) string {
	candidates := []string{os.Getenv("SSL_CERT_FILE")}
	for _, path := range imageBundles {
		candidates = append(candidates, filepath.Join(root, path))
	}
	for _, path := range candidates {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			return path
		}
	}
	return ""
}

func readBundle(path string) ([]byte, error) {
	if path != "" {
		return os.ReadFile(path)
	}
	var mozilla bytes.Buffer
	for root := range bundle.Roots() {
		// A PEM file cannot say that an authority is only partly trusted.
		if root.Constraint == nil {
			mozilla.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return mozilla.Bytes(), nil
}

// configureApt uses APT_CONFIG, so that no setting is left behind in a snapshot.
func configureApt(bundlePath string) error {
	config := fmt.Sprintf("Acquire::https::CaInfo %q;\n", bundlePath)
	if own := os.Getenv("APT_CONFIG"); own != "" {
		config = fmt.Sprintf("#include %q;\n%s", own, config)
	}
	path := filepath.Join(filepath.Dir(bundlePath), "apt.conf")
	return errors.Join(write(path, []byte(config)), os.Setenv("APT_CONFIG", path))
}

// configureWget is needed since Debian's wget reads none of bundleVariables.
func configureWget(root, bundlePath string) error {
	own, _ := os.ReadFile(cmp.Or(os.Getenv("SYSTEM_WGETRC"), filepath.Join(root, "etc/wgetrc")))
	path := filepath.Join(filepath.Dir(bundlePath), "wgetrc")
	return errors.Join(write(path, fmt.Appendf(own, "\nca_certificate = %s\n", bundlePath)), os.Setenv("SYSTEM_WGETRC", path))
}

func chromiumPolicy(extraCAs []byte) []byte {
	var certificates [][]byte
	for block, rest := pem.Decode(extraCAs); block != nil; block, rest = pem.Decode(rest) {
		certificates = append(certificates, block.Bytes)
	}
	policy, _ := json.Marshal(map[string][][]byte{"CACertificates": certificates})
	return policy
}

// write leaves the file open to all: apt downloads as a user of its own.
func write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
