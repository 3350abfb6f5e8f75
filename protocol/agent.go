package protocol

import (
	"encoding/json"
	"time"
)

// Prompt is what a user sends to an agent, beside the text.
type Prompt struct {
	Model       string   `json:"model,omitempty"`
	Temperature *float64 `json:"temperature,omitempty"`
	// UseCache is true at temperature 0 when absent, and else false.
	UseCache *bool `json:"use_cache,omitempty"`
}

// ChatRequest is the body of POST /chat, which calls the text Message, and of
// POST /process, which calls it Input.
type ChatRequest struct {
	Message   string `json:"message,omitempty"`
	Input     string `json:"input,omitempty"`
	SessionID string `json:"session_id,omitempty"`
	Prompt
}

// ChatResponse is the answer of /chat and /process.
type ChatResponse struct {
	SessionID string `json:"session_id"`
	Turn
}

// The states of a [Turn].
const (
	TurnRunning = "running"
	TurnDone    = "done"
	TurnStopped = "stopped"
	TurnFailed  = "failed"
)

// Turn is one message of the user, and all that it led to.
type Turn struct {
	// Number counts from 1.
	Number        int          `json:"turn"`
	State         string       `json:"state"`
	StartedAt     time.Time    `json:"started_at"`
	Message       string       `json:"message"`
	Attachments   []Attachment `json:"attachments,omitempty"`
	Answer        string       `json:"answer"`
	Model         string       `json:"model"`
	ProviderModel string       `json:"provider_model"`
	Usage         TurnUsage    `json:"usage"`
	Trace         []Step       `json:"trace"`
	// Error is set on a failed turn.
	Error *TurnError `json:"error,omitempty"`
}

// TurnUsage sums up a turn.
type TurnUsage struct {
	LLMCalls     int   `json:"llm_calls"`
	ToolCalls    int   `json:"tool_calls"`
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	// CostUSD is nil when one of the models has no price.
	CostUSD   *float64 `json:"cost_usd"`
	LatencyMS float64  `json:"latency_ms"`
}

// TurnError says why a turn failed or a frame was refused.
type TurnError struct {
	Message string `json:"message"`
	Status  int    `json:"status,omitempty"`
	// RetryAfter is the header of that name, in seconds, where waiting helps.
	RetryAfter int `json:"-"`
}

// The types of a [Step], which are also events of the socket.
const (
	StepLLM    = "llm"
	StepTool   = "tool"
	StepAnswer = "answer"
)

// Step is an entry of a trace. Its type says which of the embedded parts is set.
type Step struct {
	Type string `json:"type"`
	// StartMS counts from the start of the turn.
	StartMS float64 `json:"start_ms"`
	// Content is the model's text in an llm step, and the answer in an answer step.
	Content string `json:"content,omitempty"`
	// HTML is Content, rendered as safe HTML.
	HTML string `json:"html,omitempty"`
	*ModelStep
	*ToolStep
}

// ModelStep describes a call of a model.
type ModelStep struct {
	Round         int             `json:"round"`
	Model         string          `json:"model"`
	ProviderModel string          `json:"provider_model"`
	FallbackFrom  string          `json:"fallback_from,omitempty"`
	FinishReason  string          `json:"finish_reason"`
	Cached        bool            `json:"cached"`
	LatencyMS     float64         `json:"latency_ms"`
	Usage         TokenUsage      `json:"usage"`
	CostUSD       *float64        `json:"cost_usd"`
	ToolCalls     []ModelToolCall `json:"tool_calls"`
}

// ToolStep describes a call of a tool.
type ToolStep struct {
	ID         string          `json:"id"`
	Name       string          `json:"name"`
	Arguments  json.RawMessage `json:"arguments"`
	Result     string          `json:"result"`
	IsError    bool            `json:"is_error"`
	DurationMS float64         `json:"duration_ms"`
	Figures    []Figure        `json:"figures,omitempty"`
}

// Figure is an image that a tool gave. GET /sessions/{id}/figures/{ID} has its bytes.
type Figure struct {
	ID        string `json:"id"`
	MediaType string `json:"media_type"`
	Size      int    `json:"size"`
}

// Attachment is a file that the user put in a conversation's workspace.
type Attachment struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Conversation describes a conversation.
type Conversation struct {
	SessionID string `json:"session_id"`
	Tenant    string `json:"tenant"`
	// Title is the start of the first message.
	Title     string    `json:"title"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	// NodeID names its sandbox at the manager, once it has one.
	NodeID string `json:"node_id,omitempty"`
}

// ConversationList is the answer of the agents' GET /sessions.
type ConversationList struct {
	Sessions []Conversation `json:"sessions"`
	Total    int            `json:"total"`
}

// Transcript is the answer of the agents' GET /sessions/{id}.
type Transcript struct {
	Conversation
	// Turns is one page, oldest first.
	Turns []Turn `json:"turns"`
	// Attachments wait for the next message.
	Attachments []Attachment `json:"attachments"`
}

// AgentHealth is the answer of the agents' GET /health.
type AgentHealth struct {
	// Status is ok or degraded.
	Status  string `json:"status"`
	Service string `json:"service"`
	Version string `json:"version"`
	// Dependencies has "ok", or what is wrong, for manager, gateway and store.
	Dependencies map[string]string `json:"dependencies"`
	KeyRequired  bool              `json:"key_required"`
}

// The types of the frames that a client sends on /ws.
const (
	FrameMessage = "message"
	FrameStop    = "stop"
	FrameReset   = "reset"
	FramePing    = "ping"
)

// Frame is what a client sends on /ws.
type Frame struct {
	Type    string `json:"type"`
	Content string `json:"content,omitempty"`
	Prompt
}

// The types of the events that the server sends on /ws, beside those of a [Step].
const (
	AgentConnected = "connected"
	AgentStart     = "start"
	AgentLLMStart  = "llm_start"
	AgentDone      = "done"
	AgentError     = "error"
	AgentReset     = "reset"
	AgentPong      = "pong"
	// Only a socket opened with ?stream=true gets these.
	AgentText       = "text"
	AgentToolStart  = "tool_start"
	AgentToolOutput = "tool_output"
)
