# Shaped like the node.yml of XAgent's ToolServer, with each key that it has.
version: 0.2
debug_mode: false
logger: server
logger_level: INFO

toolregister:
  env_max_tools_display: 10
  parent_tools_visible: true
  tool_creation_doc: |
    How to write a tool.
  tool_creation_context:
    imports: [os]

retriver:
  endpoint: https://api.openai.com/v1/embedding
  headers:
    Content-Type: application/json
    Authorization:
  payload:
    model: text-embedding-ada-002
  embedding_dim: 1536
  embedding_file: assets/embeddings.npy
  id2tool_file: assets/ids.json

bing:
  api_key:
  endpoint: https://api.bing.microsoft.com/v7.0/search

web:
  browser: chrome
  headless: true
  user_agent: Example/1.0

filesystem:
  ignored_list: [".git", "*.pyc"]
  work_directory: /app/workspace/
  max_entry_nums_for_level: 20

notebook:
  timeout: 300
  save_name: python_notebook.ipynb

shell:
  timeout: 300

rapidapi:
  api_key:
  endpoint:
  api_raw_json: assets/raw.json
  api_infos_json: assets/infos.json

huggingface:
  image_model:

enabled_extensions:
  - extensions.envs.rapidapi
