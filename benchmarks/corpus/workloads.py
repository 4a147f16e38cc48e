"""Each workload sets up one call of a third-party package, and returns the function and arguments.

The function is the package's own where one call does enough work, and else a small driver. Each
call gets a deep copy of the arguments. The workloads were chosen without trying pijit on them, and
none is to be dropped or reshaped because of how it fares. Add new ones at the end, because the
order decides which are set aside.
"""

import datetime
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Call = tuple[Callable[..., Any], tuple[Any, ...]]
WORKLOADS: dict[str, Callable[[], Call]] = {}


def workload(setup: Callable[[], Call]) -> Callable[[], Call]:
    WORKLOADS[setup.__name__] = setup
    return setup


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape)


def over(function: Callable[..., Any], rows: list[Any]) -> Call:
    """Return a driver that calls the function with each row of arguments."""

    def for_each(rows: list[Any]) -> list[Any]:
        return [function(*row) for row in rows]

    return for_each, (rows,)


# Simulation


def lorenz(y: np.ndarray, t: float) -> np.ndarray:
    return np.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def diffusion(y: np.ndarray, t: float) -> np.ndarray:
    return np.diag(0.1 * y)


@workload
def sdeint_euler() -> Call:
    from sdeint import itoEuler

    times = np.linspace(0, 2, 1501)
    return itoEuler, (lorenz, diffusion, np.ones(3), times, 0.03 * noise(1500, 3))


@workload
def simpy_queue() -> Call:
    import simpy

    def customer(env: Any, desk: Any, arrival: float, waits: list[float]) -> Iterator[Any]:
        yield env.timeout(arrival)
        with desk.request() as turn:
            yield turn
            waits.append(env.now - arrival)
            yield env.timeout(1.5)

    def simulate(arrivals: list[float]) -> list[float]:
        env, waits = simpy.Environment(), []
        desk = simpy.Resource(env, capacity=2)
        for arrival in arrivals:
            env.process(customer(env, desk, arrival, waits))
        env.run()
        return waits

    return simulate, (np.cumsum(abs(noise(500))).tolist(),)


@workload
def sdeint_runge_kutta() -> Call:
    from sdeint import Ikpw, itoSRI2

    times, generator = np.linspace(0, 0.5, 201), np.random.default_rng(0)
    return itoSRI2, (lorenz, diffusion, np.ones(3), times, Ikpw, None, None, generator)


@workload
def fluids_friction() -> Call:
    from fluids.friction import friction_factor

    return over(friction_factor, [(each, 1e-4) for each in np.logspace(3, 8, 8000).tolist()])


@workload
def fluids_atmosphere() -> Call:
    from fluids.atmosphere import ATMOSPHERE_1976

    def column_mass(layers: int, step: float) -> float:
        return sum(ATMOSPHERE_1976(i * step).rho * step for i in range(layers))

    return column_mass, (3000, 25.0)


@workload
def fluids_settling() -> Call:
    from fluids.drag import v_terminal

    sizes = np.logspace(-5, -2, 800).tolist()
    return over(v_terminal, [(size, 2600.0, 1000.0, 1e-3) for size in sizes])


# Control and robotics


@workload
def filterpy_kalman() -> Call:
    from filterpy.kalman import KalmanFilter

    tracker = KalmanFilter(dim_x=4, dim_z=2)
    tracker.F, tracker.H = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
    return KalmanFilter.batch_filter, (tracker, noise(250, 2, 1))


@workload
def pid_loop() -> Call:
    from simple_pid import PID

    def regulate(controller: Any, steps: int) -> float:
        temperature = 20.0
        for _ in range(steps):
            temperature += 0.01 * (controller(temperature, dt=0.01) - 0.1 * (temperature - 20))
        return temperature

    options = {"sample_time": None, "output_limits": (0.0, 50.0), "time_fn": float}
    return regulate, (PID(2.0, 0.5, 0.1, setpoint=70.0, **options), 8000)


@workload
def filterpy_unscented() -> Call:
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    swing = UnscentedKalmanFilter(
        dim_x=2,
        dim_z=1,
        dt=0.1,
        hx=lambda x: np.sin(x[:1]),
        fx=lambda x, dt: x + dt * np.array([x[1], -np.sin(x[0])]),
        points=points,
    )
    return UnscentedKalmanFilter.batch_filter, (swing, 0.3 * noise(70, 1))


def screws() -> np.ndarray:
    return np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, -0.1, 0, 0], [0, 1, 0, -0.1, 0, 0.4]]).T


@workload
def robotics_dynamics() -> Call:
    from modern_robotics import InverseDynamicsTrajectory

    links = np.array([np.eye(4) + 0.2 * np.eye(4, k=3)] * 4)
    inertias = np.array([np.diag([0.1, 0.1, 0.1, 3, 3, 3])] * 3)
    motion, gravity = noise(3, 20, 3), np.array([0, 0, -9.8])
    return InverseDynamicsTrajectory, (
        *motion,
        gravity,
        np.ones((20, 6)),
        links,
        inertias,
        screws(),
    )


@workload
def filterpy_resample() -> Call:
    from filterpy.monte_carlo import systematic_resample

    weights = abs(noise(20000))
    return systematic_resample, (weights / weights.sum(),)


@workload
def robotics_kinematics() -> Call:
    from modern_robotics import FKinSpace, IKinSpace

    home, axes = np.eye(4) + 0.8 * np.eye(4, k=3), screws()
    goals = [(FKinSpace(home, axes, angles), angles + 0.2) for angles in noise(8, 3)]
    return over(IKinSpace, [(axes, home, goal, guess, 1e-6, 1e-6) for goal, guess in goals])


@workload
def transforms_euler() -> Call:
    from transforms3d.euler import euler2mat

    return over(euler2mat, noise(3000, 3).tolist())


# Signals and images


@workload
def padasip_rls() -> Call:
    from padasip.filters import FilterRLS

    return FilterRLS.run, (FilterRLS(8, mu=0.99, w="zeros"), noise(700), noise(700, 8))


@workload
def padasip_nlms() -> Call:
    from padasip.filters import FilterNLMS

    return FilterNLMS.run, (FilterNLMS(16, mu=0.5, w="zeros"), noise(2000), noise(2000, 16))


@workload
def speech_mfcc() -> Call:
    from python_speech_features import mfcc

    return mfcc, (noise(160000),)


@workload
def rainflow_cycles() -> Call:
    from rainflow import count_cycles

    return count_cycles, (noise(15000).tolist(), 1)


@workload
def speech_delta() -> Call:
    from python_speech_features import delta

    return delta, (noise(3000, 13), 2)


@workload
def colour_appearance() -> Call:
    from colorspacious import cspace_convert

    return cspace_convert, (0.5 + 0.4 * np.tanh(noise(120, 120, 3)), "sRGB1", "CAM02-UCS")


@workload
def rdp_simplify() -> Call:
    from rdp import rdp

    return rdp, (np.cumsum(noise(80, 3), axis=0), 2.0)


@workload
def perlin_texture() -> Call:
    from perlin_noise import PerlinNoise

    def texture(field: Any, size: int) -> list[list[float]]:
        return [[field([i / size, j / size]) for j in range(size)] for i in range(size)]

    return texture, (PerlinNoise(octaves=4, seed=1), 16)


# Statistics


@workload
def kendall_trend() -> Call:
    from pymannkendall import original_test

    return original_test, (noise(600) + np.linspace(0, 1, 600),)


@workload
def minisom_train() -> Call:
    from minisom import MiniSom

    return MiniSom.train, (MiniSom(10, 10, 4, random_seed=0), noise(150, 4), 300)


@workload
def kendall_autocorrelated() -> Call:
    from pymannkendall import hamed_rao_modification_test

    return hamed_rao_modification_test, (np.cumsum(noise(500)),)


@workload
def emcee_sample() -> Call:
    from emcee import EnsembleSampler

    def sample(start: np.ndarray, steps: int) -> np.ndarray:
        sampler = EnsembleSampler(*start.shape, lambda x: -0.5 * np.sum(x**2))
        sampler.run_mcmc(start, steps)
        return sampler.get_chain()

    return sample, (noise(16, 3), 30)


@workload
def emcee_autocorrelation() -> Call:
    from emcee.autocorr import integrated_time

    return integrated_time, (noise(2000, 16, 4),)


# Optimisation and numerical analysis


@workload
def tsp_greedy() -> Call:
    from tsp_solver.greedy import solve_tsp

    cities = noise(120, 2)
    return solve_tsp, (np.linalg.norm(cities[:, None] - cities, axis=2).tolist(),)


@workload
def cmaes_rosenbrock() -> Call:
    from cmaes import CMA

    def minimise(start: np.ndarray, generations: int) -> np.ndarray:
        search = CMA(mean=start, sigma=0.5, seed=0)
        for _ in range(generations):
            points = [search.ask() for _ in range(search.population_size)]
            costs = [np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) for x in points]
            search.tell(list(zip(points, costs, strict=True)))
        return search.mean

    return minimise, (np.zeros(6), 25)


@workload
def mpmath_gamma() -> Call:
    from mpmath import gamma

    return over(gamma, [(each,) for each in np.linspace(0.1, 30, 800).tolist()])


@workload
def mpmath_pi() -> Call:
    from mpmath.libmp.libelefun import bs_chudnovsky

    return bs_chudnovsky, (0, 2500, 0, False)


# Graphs


def network(size: int) -> Any:
    import networkx

    graph = networkx.connected_watts_strogatz_graph(size, 6, 0.2, seed=0)
    for (a, b), weight in zip(graph.edges, abs(noise(3 * size)).tolist(), strict=True):
        graph[a][b]["weight"] = weight
    return graph


@workload
def networkx_dijkstra() -> Call:
    from networkx import single_source_dijkstra_path_length

    return single_source_dijkstra_path_length, (network(1500), 0)


@workload
def networkx_betweenness() -> Call:
    from networkx import betweenness_centrality

    return betweenness_centrality, (network(80),)


@workload
def networkx_floyd() -> Call:
    from networkx import floyd_warshall_numpy

    return floyd_warshall_numpy, (network(180),)


@workload
def networkx_layout() -> Call:
    from networkx import spring_layout

    return spring_layout, (network(90), None, None, None, 20)


@workload
def pathfinding_a_star() -> Call:
    from pathfinding.core.grid import Grid
    from pathfinding.finder.a_star import AStarFinder

    def route(cells: list[list[int]]) -> list[tuple[int, int]]:
        grid = Grid(matrix=cells)
        path, _ = AStarFinder().find_path(grid.node(0, 0), grid.node(39, 39), grid)
        return [(node.x, node.y) for node in path]

    cells = (noise(40, 40) < 0.8).astype(int)
    cells[:3, :3] = cells[-3:, -3:] = 1
    return route, (cells.tolist(),)


@workload
def networkx_clustering() -> Call:
    from networkx import clustering

    return clustering, (network(600),)


# Finance


@workload
def financial_rate() -> Call:
    from numpy_financial import rate

    return rate, (120, -120 - 5 * noise(30000), 10000.0, 0.0)


@workload
def blackscholes_greeks() -> Call:
    from blackscholes import BlackScholesCall

    def book(strikes: list[float]) -> tuple[float, float]:
        value = delta = 0.0
        for strike in strikes:
            option = BlackScholesCall(S=100.0, K=strike, T=1.0, r=0.03, sigma=0.2)
            value += option.price()
            delta += option.delta()
        return value, delta

    return book, (np.linspace(50, 150, 2000).tolist(),)


@workload
def financial_irr() -> Call:
    from numpy_financial import irr

    return over(irr, [(np.r_[-100, 15 + flows],) for flows in noise(120, 10)])


@workload
def financial_interest() -> Call:
    from numpy_financial import ipmt

    return ipmt, (0.004 + 0.0005 * noise(400, 1), np.arange(1, 361), 360, 250000.0)


# Astronomy and geodesy


def epochs(count: int) -> list[Any]:
    from pymeeus.Epoch import Epoch

    return [(Epoch(2451545.0 + 10 * day),) for day in range(count)]


@workload
def meeus_earth() -> Call:
    from pymeeus.Earth import Earth

    return over(Earth.geometric_heliocentric_position, epochs(30))


@workload
def meeus_moon() -> Call:
    from pymeeus.Moon import Moon

    return over(Moon.geocentric_ecliptical_pos, epochs(80))


@workload
def astral_elevation() -> Call:
    from astral import Observer
    from astral.sun import elevation

    start, place = datetime.datetime(2024, 6, 1, tzinfo=datetime.UTC), Observer(51.5, -0.1)
    return over(elevation, [(place, start + datetime.timedelta(hours=h)) for h in range(700)])


@workload
def geodesic_inverse() -> Call:
    from geographiclib.geodesic import Geodesic

    return over(Geodesic.WGS84.Inverse, (80 * np.tanh(noise(150, 4))).tolist())


@workload
def meeus_kepler() -> Call:
    from pymeeus.Angle import Angle
    from pymeeus.Coordinates import kepler_equation

    return over(kepler_equation, [(0.3, Angle(0.5 * step)) for step in range(1, 600)])
