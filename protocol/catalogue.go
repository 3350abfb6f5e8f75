package protocol

import "encoding/json"

// The routes that the manager offers a node for RapidAPIEnv and retrieval.
const (
	// CataloguePath answers a GET with a list of CatalogueAPI.
	CataloguePath = "/rapidapi/catalogue"
	// CatalogueCallPath takes a CatalogueCall, and answers with the API's JSON.
	CatalogueCallPath = "/rapidapi/call"
	// SimilarityPath takes a SimilarityRequest, and answers with one cosine for
	// each of its texts.
	SimilarityPath = "/embeddings/similarity"
)

// CatalogueTimeout bounds a call of one of the catalogue's APIs.
const CatalogueTimeout Seconds = 60

// CatalogueAPI is one API of a RapidAPI catalogue.
type CatalogueAPI struct {
	// Name is the tool's short name: rapi_<tool>_<api>.
	Name        string               `json:"name"`
	Category    string               `json:"category,omitempty"`
	Description string               `json:"description,omitempty"`
	Parameters  []CatalogueParameter `json:"parameters,omitempty"`
}

// CatalogueParameter is one argument of a CatalogueAPI.
type CatalogueParameter struct {
	Name string `json:"name"`
	// Type is a JSON Schema type.
	Type        string `json:"type"`
	Description string `json:"description,omitempty"`
	Required    bool   `json:"required,omitempty"`
}

// CatalogueCall asks the manager to call an API with the operator's key.
type CatalogueCall struct {
	Name      string                     `json:"name"`
	Arguments map[string]json.RawMessage `json:"arguments"`
}

// The bounds of a SimilarityRequest.
const (
	MaxSimilarityTexts     = 20_000
	MaxSimilarityTextBytes = 1024
)

// SimilarityRequest asks how near in meaning each text is to a question.
type SimilarityRequest struct {
	Question string   `json:"question"`
	Texts    []string `json:"texts"`
}
