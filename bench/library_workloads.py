"""Programs from libraries that we did not write. The tests run these too."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.harness import THREADS
from bench.workload import Workload, normal


def _cnn() -> Any:
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            for features in (16, 32):
                x = nn.avg_pool(nn.relu(nn.Conv(features, (3, 3))(x)), (2, 2), (2, 2))
            return nn.Dense(10)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))

    return Net()


def flax_cnn() -> Workload:
    net, images = _cnn(), normal(4, 28, 28, 1)
    return Workload(net.apply, (images,), net.init(jax.random.key(0), images))


def train_step() -> Workload:
    """Adam on the Flax CNN, 32 images a step."""
    import optax

    net, images, optimizer = _cnn(), normal(32, 28, 28, 1), optax.adam(1e-4)

    def step(state: Any, images: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
        def loss_of(params: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(
                net.apply(params, images), labels
            ).mean()

        params, moments = state
        loss, gradient = jax.value_and_grad(loss_of)(params)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments), loss

    params = net.init(jax.random.key(0), images)
    return Workload(
        step, (images, np.arange(32, dtype=np.int32) % 10), state=(params, optimizer.init(params))
    )


def diffrax_solve() -> Workload:
    """Lotka-Volterra by Tsit5 with adaptive steps."""
    import diffrax

    def slope(_: Any, y: Any, rates: Any) -> jax.Array:
        return jnp.stack(
            [rates[0] * y[0] - rates[1] * y[0] * y[1], rates[3] * y[0] * y[1] - rates[2] * y[1]]
        )

    def solve(start: jax.Array, rates: jax.Array) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(slope),
            diffrax.Tsit5(),
            0.0,
            20.0,
            0.1,
            start,
            rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 20, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        ).ys

    return Workload(
        solve,
        (np.array([10, 5], np.float32), np.array([1.1, 0.4, 0.4, 0.1], np.float32)),
        tolerance=1e-3,
    )


_HOPPER = """
<mujoco>
  <option timestep="0.002"/>
  <worldbody>
    <geom type="plane" size="5 5 0.1"/>
    <body pos="0 0 0.84">
      <freejoint/>
      <geom type="sphere" size="0.12"/>
      <body>
        <joint name="hip" axis="0 1 0" range="-60 60" damping="0.5"/>
        <geom type="capsule" fromto="0 0 -0.15 0 0 -0.4" size="0.05"/>
        <body pos="0 0 -0.4">
          <joint name="knee" axis="0 1 0" range="-90 90" damping="0.5"/>
          <geom type="capsule" fromto="0 0 0 0.05 0 -0.4" size="0.05"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="hip" gear="10"/><motor joint="knee" gear="10"/></actuator>
</mujoco>
"""


def mjx_hopper() -> tuple[Any, Any, Any]:
    """`mjx.step`, and the model and the data of a two-jointed leg whose foot is on the ground."""
    with contextlib.redirect_stdout(None):  # it lists the optional packages that it lacks
        import mujoco
        from mujoco import mjx

    model = mjx.put_model(mujoco.MjModel.from_xml_string(_HOPPER), impl="jax")
    return mjx.step, model, mjx.make_data(model, impl="jax")


def mjx_step() -> Workload:
    """One step of that leg, with the model as a constant."""
    advance, model, data = mjx_hopper()

    def step(position: jax.Array, velocity: jax.Array, control: jax.Array) -> tuple[Any, Any]:
        after = advance(model, data.replace(qpos=position, qvel=velocity, ctrl=control))
        return after.qpos, after.qvel

    return Workload(step, (np.asarray(data.qpos), normal(8, scale=0.1), normal(2)), tolerance=1e-3)


def resnet18() -> Workload:
    from examples.resnet18 import model, onnx_peer

    weights, image = model.load_weights(), normal(1, 224, 224, 3)
    peer, channels_first = (
        onnx_peer.classifier(weights, THREADS),
        image.transpose(0, 3, 1, 2).copy(),
    )
    return Workload(
        model.classify,
        (image,),
        weights,
        other_peers={"ONNX Runtime": lambda: peer(channels_first)},
    )
