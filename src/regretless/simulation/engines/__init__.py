"""The simulation loop of each problem family."""
