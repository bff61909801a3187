central: true  # the critic also sees the global state, and a Q critic all actions
