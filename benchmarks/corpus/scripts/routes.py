"""Plans a tour of random places, with geographiclib's distances and tsp_solver's search."""

import itertools
import random

from geographiclib.geodesic import Geodesic
from tsp_solver.greedy import solve_tsp

random.seed(0)
places = [(random.uniform(35, 60), random.uniform(-10, 30)) for _ in range(100)]
distances = [[Geodesic.WGS84.Inverse(*a, *b)["s12"] for b in places] for a in places]
tour = solve_tsp(distances)
print(f"{sum(distances[a][b] for a, b in itertools.pairwise(tour)) / 1000:.1f} km")
