central: false  # the critic sees what its actor sees
