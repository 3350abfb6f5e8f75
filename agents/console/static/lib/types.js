// The wire types that the page reads. protocol/*.go defines them.

/**
 * @typedef {{name: string, size: number}} Attachment
 * @typedef {{session_id: string, tenant: string, title: string, updated_at: string, node_id?: string}} ConversationInfo
 * @typedef {{name: string, provider_model: string, available: boolean, reason: string | null, default: boolean}} Model
 * @typedef {{status: string, version: string, dependencies: Record<string, string>, key_required: boolean}} Health
 */

/**
 * @typedef {object} ModelStep
 * @property {"llm"} type
 * @property {number} start_ms
 * @property {number} round
 * @property {string} model
 * @property {string} provider_model
 * @property {string} [fallback_from]
 * @property {string} finish_reason
 * @property {boolean} cached
 * @property {number} latency_ms
 * @property {{input_tokens: number, output_tokens: number, cached_tokens?: number, reasoning_tokens?: number}} usage
 * @property {number | null} cost_usd
 * @property {{id: string, name: string, arguments: Record<string, unknown>}[]} tool_calls
 * @property {string} [content]
 * @property {string} [html]
 */

/**
 * @typedef {object} ToolStep
 * @property {"tool"} type
 * @property {number} start_ms
 * @property {string} id
 * @property {string} name
 * @property {Record<string, unknown>} arguments
 * @property {string} result
 * @property {boolean} is_error
 * @property {number} duration_ms
 * @property {{id: string, media_type: string}[]} [figures]
 */

/**
 * @typedef {{type: "answer", start_ms: number, content?: string, html?: string}} AnswerStep
 * @typedef {ModelStep | ToolStep | AnswerStep} Step
 */

/**
 * @typedef {object} StoredTurn
 * @property {number} turn
 * @property {"running" | "done" | "stopped" | "failed"} state
 * @property {string} started_at
 * @property {string} message
 * @property {Attachment[]} [attachments]
 * @property {string} model
 * @property {{latency_ms: number}} [usage]
 * @property {Step[]} trace
 * @property {{message: string}} [error]
 */

/**
 * @typedef {object} Schema
 * @property {string | string[]} [type]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {unknown} [default]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 */

/** @typedef {{name: string, description: string, category: string, inputSchema: Schema}} Tool */

/**
 * @typedef {object} Session
 * @property {string} node_id
 * @property {string} tenant
 * @property {string} profile
 * @property {string} [name]
 * @property {Record<string, string>} [labels]
 * @property {"live" | "closed"} state
 * @property {string} [reason]
 * @property {boolean} [resumes]
 * @property {string} created_at
 * @property {number} [memory_bytes]
 */

/**
 * @typedef {{name: string, image: string, memory_bytes: number, cpus: number, pool_size: number, pooled: number}} Profile
 * @typedef {{name: string, tenant: string, profile: string, created_at: string}} Snapshot
 * @typedef {{name: string, type: "directory" | "file", size?: number, children?: FileTree[], truncated?: boolean}} FileTree
 */

export {};
