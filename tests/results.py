"""Small results of our own, in the forms that other harnesses write."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

START = "2027-01-01T10:00:00Z"


def trial(shop, job, task, reward=1, *, number=0, error=None, files=None, **more):
    """A Harbor trial's folder. `reward` may be named parts, or None."""
    name = f"{task}__{number}"
    config = {"trial_name": name, "task": {"path": f"set/{task}"}, "agent": {"name": "helper"}}
    rewards = reward if isinstance(reward, dict) else {"reward": reward}
    result = {
        "trial_name": name,
        "task_name": task,
        "task_checksum": "a" * 64,
        "config": config,
        "agent_info": {"name": "helper", "version": "1.2"},
        "verifier_result": None if reward is None else {"rewards": rewards},
        "exception_info": error and {"exception_type": error, "exception_message": "so it went"},
        "started_at": START.replace("10:00", f"10:{number:02}"),
        "agent_execution": {"started_at": START, "finished_at": START.replace("00Z", "30Z")},
    }
    written = {"config.json": config, "result.json": result | more, "trial.log": ""}
    for path, content in (written | (files or {})).items():
        if content is not None:
            text = content if isinstance(content, str) else json.dumps(content)
            shop.write(f"jobs/{job}/{name}/{path}", text)
    return shop.root / "jobs" / job / name


def inspect_log(folder, answers, *, epochs=1, form="eval"):
    """Inspect itself runs its mock model. A sample whose answer is None fails with an error."""
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import exact

    def reply(messages, *_):
        answer = answers[messages[-1].text].pop()
        if answer is None:
            raise ValueError("the model is away")
        output = ModelOutput.from_content("mockllm/model", answer)
        output.usage = ModelUsage(input_tokens=10, output_tokens=2, total_tokens=12)
        return output

    samples = [Sample(text, target="yes", id=text, metadata={"kind": text[0]}) for text in answers]
    run = partial(
        eval,
        Task(samples, scorer=exact(), name="quiz", epochs=epochs),
        model=get_model("mockllm/model", custom_outputs=reply, memoize=False),
        log_dir=str(folder),
        log_format=form,
        fail_on_error=False,
        display="none",
    )
    # Once a test has used the browser, this thread has an event loop that is running.
    with ThreadPoolExecutor() as pool:
        (log,) = pool.submit(run).result()
    return log
