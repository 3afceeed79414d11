"""From a system of equations to its curve. Nothing here knows of pores."""
