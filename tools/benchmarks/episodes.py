"""Episodes a second on the paper's loop, beside JAX and python-control, all on one core."""

import importlib.util
import os
import time

import numpy as np

import hil
from hil.design.certify import waive
from hil.lti.convert import to_control
from hil.lti.interconnect import closed_loop
from hil.runtime.runner import Runner
from hil.tasks.objective import FIT_TICKS, slope_weights
from hil_sim.backend import Simulator
from tools.benchmarks.figures import Figure


def rate(call, episodes, seconds):
    """The best rate over repeats, after one call to warm up."""
    call()
    best, deadline = np.inf, time.perf_counter() + seconds
    while best == np.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return episodes / best


def jax_costs(task, form, ball):
    """The same episodes with dense matrices, a clamp and the cost, as a JAX user would write it."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    objective, rig, chain = form.design.objective, task.plant(), form.basis.plant
    prices, limit = objective.prices, task.limits.torque_nm[0]
    b, c, feed = rig.b[:, 0], rig.c[0], chain.b[:, 0]

    def episode(weights):
        def step(carry, push):
            state, model, terms, applied = carry
            angle = c @ state
            error = ball.target_rad[0] - (angle - c @ model)
            command = jnp.clip(weights[0] * error + weights[1:] @ terms, -limit, limit)
            state, model = rig.a @ state + b * (applied + push), rig.a @ model + b * applied
            return (state, model, chain.a @ terms + feed * error, command), (angle, command)

        rest = jnp.zeros(rig.states), jnp.zeros(rig.states), jnp.zeros(chain.states), 0.0
        angle, torque = jax.lax.scan(step, rest, disturbance_nm(task, objective.ticks))[1]
        at = ball.arrival_tick
        speed = slope_weights() @ angle[at - FIT_TICKS : at + FIT_TICKS + 1] / task.period_s
        squares = torque[:at] ** 2
        return (
            prices.effort[0] * task.period_s * squares.sum()
            + prices.miss[0] * (angle[at] - ball.target_rad[0]) ** 2
            + prices.speed[0] * speed**2
            + prices.saturation * jnp.maximum(0, squares.max() / prices.saturation_nm[0] ** 2 - 1)
            + prices.crash * jnp.maximum(0, (angle[:at] ** 2).max() / prices.crash_rad[0] ** 2 - 1)
        )

    return jax.jit(jax.vmap(episode))


def disturbance_nm(task, ticks):
    truth = task.simulation
    phases = truth.disturbance_rad_per_s * task.period_s * np.arange(ticks)
    return truth.disturbance_nm[0] * np.sin(phases)


def python_control_episode(task, controller, ball, ticks):
    """With no clamp and no cost, and the loop closed beforehand."""
    import control

    loop = to_control(closed_loop(task.plant(), controller.plant()))
    inputs = [np.full(ticks, ball.target_rad[0]), disturbance_nm(task, ticks), np.zeros(ticks)]
    return lambda: control.forced_response(loop, inputs=np.array(inputs))


def run(quick):
    seconds, cores = (0.3 if quick else 2.0), os.cpu_count()
    task = hil.load_task("paper")
    design = hil.Design(task, task.truth().info())
    form, (ball,) = hil.Youla(design), design.objective.spread(1)
    weights = np.random.default_rng(0).normal(size=(8192, form.initial.size))
    controllers = [form.controller(row) for row in weights]

    def batched(workers):
        return hil.evaluate(task, controllers, balls=1, workers=workers)

    all_cores = rate(lambda: batched(cores), len(weights), seconds)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    ours = rate(lambda: batched(1), len(weights), seconds)
    yield Figure("hil.evaluate, one core, with guard and cost", ours, "episodes/s")
    yield Figure(f"hil.evaluate, {cores} cores", all_cores, "episodes/s")
    runner = Runner.of(design, Simulator(task.simulated_rig()))
    single = rate(
        lambda: runner.episode(waive(controllers[0]), ball, design.objective.ticks), 1, seconds
    )
    yield Figure("one episode at a time, with every tick kept", single, "episodes/s")
    peer = rate(
        python_control_episode(task, controllers[0], ball, design.objective.ticks), 1, seconds
    )
    yield Figure("python-control forced_response", peer, "episodes/s")
    yield Figure("hil over python-control", ours / peer, "times", at_least=300)
    if importlib.util.find_spec("jax"):
        costs, rates = jax_costs(task, form, ball), {}
        for size in (64, 512) if quick else (1, 16, 32, 64, 128, 256, 512, 1024, 4096):
            rates[size] = rate(lambda n=size: costs(weights[:n]).block_until_ready(), size, seconds)
        size = max(rates, key=rates.get)
        gap = np.abs(np.asarray(costs(weights[:size])) / batched(1)[:size] - 1).max()
        yield Figure(f"JAX jit(vmap(scan)), at its best batch of {size}", rates[size], "episodes/s")
        yield Figure("largest relative difference from JAX's costs", gap, "", at_most=1e-2)
        yield Figure("hil over JAX", ours / rates[size], "times", at_least=3)
