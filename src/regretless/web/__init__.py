"""Static files and request checks that the service and the playground share."""
