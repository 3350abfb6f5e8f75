// Package config loads a service's settings: the embedded defaults, then the
// user's file, then the environment.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolserver/toolserver/assets"
)

// Ignored is the type of a key that is accepted and means nothing here. Load
// names those that a file sets in the log.
type Ignored struct{}

// UnmarshalYAML accepts any value.
func (*Ignored) UnmarshalYAML(*yaml.Node) error { return nil }

// Load fills the struct that into points to. Its fields' tags give the key in
// the file (yaml), the variable (env) and the least value of a number (min).
// The user's file is dir/name, and need not exist.
func Load(name, dir string, into any) error {
	defaults, err := assets.Config.ReadFile("config/" + name)
	if err != nil {
		return err
	}
	if err := decode("the default "+name, defaults, into); err != nil {
		return err
	}
	source := name
	if dir != "" {
		if _, err := os.ReadDir(dir); err != nil {
			return fmt.Errorf("--config must name a folder of settings files: %w", err)
		}
		for _, path := range []string{filepath.Join(dir, name), filepath.Join(dir, strings.TrimSuffix(name, "yml")+"yaml")} {
			content, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err == nil {
				err = decode(path, content, into)
			}
			if err != nil {
				return err
			}
			source = path
		}
	}
	if err := FromEnv(into); err != nil {
		return err
	}
	if err := checkBounds(reflect.ValueOf(into), ""); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func decode(path string, content []byte, into any) error {
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(document.Content) == 0 {
		return nil
	}
	// Decoding first refuses an alias that holds itself, which the walk would follow for ever.
	if err := document.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	keys := keyCheck{file: path}
	keys.walk(document.Content[0], reflect.TypeOf(into), "")
	if len(keys.ignored) > 0 {
		slog.Info("these settings mean nothing here, and are ignored", "file", path, "keys", strings.Join(keys.ignored, ", "))
	}
	return errors.Join(keys.unknown...)
}
