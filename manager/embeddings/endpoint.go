package embeddings

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"
)

const (
	requestTimeout = time.Minute
	maxReplyBytes  = 32 << 20
)

// request asks the endpoint for the vectors of texts.
func (s *service) request(ctx context.Context, texts []string) ([]vector, error) {
	payload := map[string]any{}
	maps.Copy(payload, s.settings.Payload)
	payload["input"] = texts
	if s.settings.Model != "" {
		payload["model"] = s.settings.Model
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return nil, fmt.Errorf("retriver.payload: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.settings.url(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("retriver.endpoint is not a URL")
	}
	request.Header = s.settings.header()
	response, err := s.client.Do(request)
	if err != nil {
		// The URL may hold a key.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return readVectors(io.LimitReader(response.Body, maxReplyBytes), len(texts))
}

func readVectors(r io.Reader, want int) ([]vector, error) {
	var reply struct {
		Data []struct {
			Index     *int      `json:"index"`
			Embedding []float32 `json:"embedding"`
		} `json:"data"`
	}
	if err := json.NewDecoder(r).Decode(&reply); err != nil {
		return nil, fmt.Errorf("its reply is not a list of embeddings: %w", err)
	}
	if len(reply.Data) != want {
		return nil, fmt.Errorf("it gave %d embeddings for %d texts", len(reply.Data), want)
	}
	vectors := make([]vector, want)
	for i, item := range reply.Data {
		if item.Index != nil {
			i = *item.Index
		}
		if i < 0 || i >= want || vectors[i].values != nil || len(item.Embedding) == 0 {
			return nil, fmt.Errorf("its embedding %d is empty, repeated or out of range", i)
		}
		vectors[i] = quantise(item.Embedding)
	}
	return vectors, nil
}
