"""SmolLM2-1.7B behind llama.cpp's OpenAI-compatible server. It prints its port.

The model's own chat template has no tools, and llama.cpp then ignores them, so that no peer could
call one. This template puts them in the form that the model was trained on.
"""

import os
import signal

from agency_agents.models import weights

TEMPLATE = """
{%- for message in messages -%}
{{ '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\\n' + (message.content or '') }}
{%- if loop.first and tools -%}
{{ '\\n\\nYou have access to the following tools:\\n<tools>' + tools | map(attribute='function') | list | tojson }}
{{- '</tools>\\nTo call one, reply only with:\\n<tool_call>[{"name": "...", "arguments": {...}}]</tool_call>' }}
{%- endif -%}
{%- if message.tool_calls -%}
<tool_call>[
{%- for call in message.tool_calls -%}
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}{{ '' if loop.last else ', ' }}
{%- endfor -%}
]</tool_call>
{%- endif -%}
{{ '<|im_end|>\\n' }}
{%- endfor -%}
{{ '<|im_start|>assistant\\n' if add_generation_prompt else '' }}
""".strip()

if __name__ == "__main__":
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(weights.obtain("HuggingFaceTB/SmolLM2-1.7B-Instruct", lambda _: None)[1])
    params.chat_template, params.n_ctx, params.n_parallel, params.n_predict = TEMPLATE, 4096, 1, 120
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = len(os.sched_getaffinity(0))
    params.sampling.temp, params.cache_ram_mib, params.ui, params.verbosity = 0, 4096, False, 0
    server = xllamacpp.Server(params)
    print(server.listening_address.rpartition(":")[2], flush=True)
    signal.pause()
