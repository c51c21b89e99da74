"""The process that runs OpenVINO GenAI. It imports nothing of guiderail's, so that its memory is its own.

A line of input is JSON: some requests, and how many to run at once. A line of output has each one's tokens,
and the length of its prompt as OpenVINO counted it.
"""

import json
import sys

import numpy as np
import openvino
import openvino_genai as genai

_BLOCK_TOKENS = 32  # in a block of its KV cache, on a CPU


def load(folder, context, properties, drafts):
    scheduler = genai.SchedulerConfig()
    scheduler.num_kv_blocks, scheduler.enable_prefix_caching = context // _BLOCK_TOKENS, True
    properties |= {"prompt_lookup": True} if drafts else {}
    return genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)


def start(pipeline, number, drafts, prompt, schema, max_tokens):
    config = pipeline.get_config()
    config.do_sample, config.max_new_tokens = False, max_tokens
    config.structured_output_config = genai.StructuredOutputConfig(json_schema=json.dumps(schema))
    if drafts:
        config.max_ngram_size, config.num_assistant_tokens = drafts
    return pipeline.add_request(number, openvino.Tensor(np.array([prompt], np.int64)), config)


def run(pipeline, first_number, drafts, requests, streams):
    handles = []
    while len(handles) < len(requests) or pipeline.has_non_finished_requests():
        running = sum(handle.get_status() == genai.GenerationStatus.RUNNING for handle in handles)
        for request in requests[len(handles) :][: streams - running]:
            handles.append(start(pipeline, first_number + len(handles), drafts, *request))
        pipeline.step()
    return [
        (handle.read_all()[0].generated_ids, handle.get_perf_metrics().get_num_input_tokens())
        for handle in handles
    ]


def main():
    folder, context, settings = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
    drafts = [settings.pop(name) for name in ("matched", "drafted") if name in settings]
    pipeline, count = load(folder, context, settings, drafts), 0
    for line in sys.stdin:
        requests, streams = json.loads(line)
        print(json.dumps(run(pipeline, count, drafts, requests, streams)), flush=True)
        count += len(requests)


if __name__ == "__main__":
    main()
