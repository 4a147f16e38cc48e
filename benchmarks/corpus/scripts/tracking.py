"""Tracks a wandering target with filterpy's Kalman filter, and then smooths the track."""

import numpy as np
from filterpy.kalman import KalmanFilter

rng = np.random.default_rng(0)
truth = np.cumsum(np.cumsum(0.01 * rng.standard_normal((6000, 2, 1)), axis=0), axis=0)
tracker = KalmanFilter(dim_x=4, dim_z=2)
tracker.F, tracker.H, tracker.Q = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), 1e-4 * np.eye(4)
states, covariances = [], []
for position in truth:
    tracker.predict()
    tracker.update(position + rng.standard_normal((2, 1)))
    states.append(tracker.x.copy())
    covariances.append(tracker.P.copy())
smooth = tracker.rts_smoother(np.array(states), np.array(covariances))[0]
print(f"error {np.sqrt(np.mean((smooth[:, :2] - truth) ** 2)):.5f}")
