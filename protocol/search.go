package protocol

// SearchPath is the manager's service that takes a node's SearchRequest.
const SearchPath = "/search"

// MaxSearchResults bounds SearchRequest.Count.
const MaxSearchResults = 10

// SearchRequest asks the manager's search engine.
type SearchRequest struct {
	Query string `json:"query"`
	// Region is a language and a country, such as en-US, or empty.
	Region string `json:"region,omitempty"`
	Count  int    `json:"count"`
}

// SearchReply lists hits, best first.
type SearchReply struct {
	Hits []SearchHit `json:"hits"`
}

// SearchHit is one result, in plain text.
type SearchHit struct {
	Name    string `json:"name"`
	URL     string `json:"url"`
	Snippet string `json:"snippet"`
}
