"""A job that outlives the process: after a restart, `submit` is called again with the handle that it saved."""

import labwarden as lw

queue = {}


def find(name: str):
    return lw.StillRunning(handle=lw.call().key) if lw.call().key in queue else lw.NotDone


@lw.tool(effect="irreversible", reconcile=find)
def submit(name: str) -> str:
    call = lw.call()
    if call.handle is None:
        queue[call.key] = f"{name} finished"  # stands for a scheduler
        call.save_handle(call.key)
    return queue[call.handle]


@lw.agent
async def batch():
    return await submit("relax")


if __name__ == "__main__":
    lab = lw.Lab()
    run = lab.run(batch)
    lab.approve(run.waiting)
    assert lab.resume(run).result == "relax finished"
