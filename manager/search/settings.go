package search

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Settings is the part of node.yml that only the manager reads. Embed it inline.
type Settings struct {
	Search EngineSettings `yaml:"search"`
	Bing   BingSettings   `yaml:"bing"`
}

// EngineSettings picks the search engine.
type EngineSettings struct {
	// Engine is duckduckgo, bing, brave or searxng. Empty means Bing where it
	// has a key, else DuckDuckGo.
	Engine   string `yaml:"engine" env:"SEARCH_ENGINE"`
	Endpoint string `yaml:"endpoint" env:"SEARCH_ENDPOINT"`
	APIKey   string `yaml:"api_key" env:"SEARCH_API_KEY"`
}

// BingSettings is XAgent's block.
type BingSettings struct {
	APIKey   string `yaml:"api_key"`
	Endpoint string `yaml:"endpoint"`
}

// Validate names the first setting that is wrong.
func (s Settings) Validate() error {
	_, err := s.choose()
	return err
}

// choice is an engine with its address and key.
type choice struct {
	engine
	url *url.URL
	key string
}

func (s Settings) choose() (choice, error) {
	name, endpoint, key := strings.ToLower(strings.TrimSpace(s.Search.Engine)), s.Search.Endpoint, strings.TrimSpace(s.Search.APIKey)
	if name == "" && key != "" {
		return choice{}, errors.New("search.api_key is set, so search.engine must say whose it is: bing or brave")
	}
	if bingKey := strings.TrimSpace(s.Bing.APIKey); name == "bing" || name == "" && endpoint == "" && bingKey != "" {
		name, endpoint, key = "bing", cmp.Or(endpoint, s.Bing.Endpoint), cmp.Or(key, bingKey)
	}
	chosen, known := engines[cmp.Or(name, "duckduckgo")]
	if !known {
		return choice{}, fmt.Errorf("search.engine is %q, and must be duckduckgo, bing, brave or searxng", s.Search.Engine)
	}
	if chosen.keyHeader != "" && key == "" {
		return choice{}, fmt.Errorf("search.engine is %s, which needs search.api_key", name)
	}
	address, err := url.Parse(cmp.Or(strings.TrimSpace(endpoint), chosen.endpoint))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return choice{}, fmt.Errorf("%s needs an http or https URL in search.endpoint", chosen.name)
	}
	if strings.Trim(address.Path, "/") == "" {
		address.Path = chosen.path
	}
	return choice{chosen, address, key}, nil
}
