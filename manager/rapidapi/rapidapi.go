// Package rapidapi serves a ToolBench catalogue to nodes, and calls its APIs
// for them with the operator's key.
package rapidapi

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// Settings is the rapidapi block of node.yml.
type Settings struct {
	Endpoint string `yaml:"endpoint" env:"RAPIDAPI_ENDPOINT"`
	APIKey   string `yaml:"api_key" env:"TOOLBENCH_KEY"`
	// InfosFile is a catalogue in XAgent's form. It wins when it exists.
	InfosFile string `yaml:"api_infos_json" env:"RAPIDAPI_INFOS_JSON"`
	// RawFile is a catalogue in ToolBench's form.
	RawFile string `yaml:"api_raw_json" env:"RAPIDAPI_RAW_JSON"`
}

// Enabled reports whether an endpoint and a catalogue are set.
func (s Settings) Enabled() bool {
	return s.Endpoint != "" && (s.InfosFile != "" || s.RawFile != "")
}

// New reads the catalogue, whose relative path starts at configDir, and serves
// protocol.CataloguePath and protocol.CatalogueCallPath.
func New(settings Settings, configDir string, transport http.RoundTripper) (http.Handler, error) {
	if !settings.Enabled() {
		return httpjson.Handler(func(*http.Request) (any, error) {
			return nil, httpjson.Errorf(http.StatusNotFound, "RapidAPIEnv is off; rapidapi.endpoint and a catalogue turn it on")
		}), nil
	}
	if endpoint, err := url.Parse(settings.Endpoint); err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("rapidapi.endpoint must be a URL that starts with http:// or https://")
	}
	apis, err := load(settings, configDir)
	if err != nil {
		return nil, err
	}
	listing, err := apis.listing()
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+protocol.CataloguePath, func(w http.ResponseWriter, _ *http.Request) {
		httpjson.WriteRaw(w, http.StatusOK, listing)
	})
	mux.Handle("POST "+protocol.CatalogueCallPath, httpjson.Handler(newCaller(settings, apis, transport).serve))
	return mux, nil
}
